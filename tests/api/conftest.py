import pytest

import webnn


@pytest.fixture
def context():
    return webnn.create_context("reference")


@pytest.fixture(params=["reference", "cpu"])
def any_context(request):
    return webnn.create_context(request.param)


@pytest.fixture
def builder(context):
    return webnn.MLGraphBuilder(context)
