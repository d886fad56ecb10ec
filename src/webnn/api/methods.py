"""Gives the builder and `MLActivation` one method an operator. Type checkers read the generated stub instead."""

import inspect
from collections.abc import Callable
from typing import Any

from webnn.api import catalog
from webnn.ir import Operator


class OperatorMethods:
    __slots__ = ()


class ActivationConstructors:
    __slots__ = ()


def _method(
    owner: str, receiver: str, operator: Operator[..., Any], signature: inspect.Signature
) -> Callable[..., Any]:
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            bare = [p.replace(annotation=p.empty, default=p.empty) for p in signature.parameters.values()]
            raise TypeError(f"{operator.name}: {error}; it takes {inspect.Signature(bare)}") from None
        return self._apply(operator, given)

    first = inspect.Parameter(receiver, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    method.__signature__ = signature.replace(parameters=[first, *signature.parameters.values()])
    method.__name__, method.__qualname__ = operator.name, f"{owner}.{operator.name}"
    method.__doc__ = catalog.documentation(operator)
    return method


for _name, _operator in catalog.OFFERED.items():
    setattr(OperatorMethods, _name, _method("MLGraphBuilder", "self", _operator, catalog.method_signature(_operator)))

for _operator in catalog.ACTIVATIONS:
    _constructor = _method("MLActivation", "cls", _operator, catalog.constructor_signature(_operator))
    setattr(ActivationConstructors, _operator.name, classmethod(_constructor))
