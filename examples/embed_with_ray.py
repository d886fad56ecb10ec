"""Embed a dataset on a local Ray cluster. The model reaches the workers by pickling.

    python examples/embed_with_ray.py [--texts FILE] [--output FOLDER] [--workers N]

FILE holds one text a line, and FOLDER gets Parquet files. Needs ray[data], huggingface_hub and tokenizers. The first
run downloads the model, which is 90 MB.
"""

import argparse
import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from similar_sentences import QUESTIONS, REPOSITORY, SENTENCES, embed, load_tokenizer

import webnn


class Embedder:
    """Ray makes one in each worker, which keeps it from batch to batch."""

    def __init__(self, model: webnn.Model, tokenizer_file: str) -> None:
        self.model, self.tokenizer = model, load_tokenizer(tokenizer_file)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return batch | {"embedding": embed(self.model, self.tokenizer, batch["text"].tolist()).astype(np.float32)}


@contextmanager
def private_cluster(cores: int) -> Iterator[None]:
    """A cluster on the loopback interface that talks to nothing outside this machine."""
    with tempfile.TemporaryDirectory() as home:
        # Even with statistics off, Ray asks the cloud metadata addresses where it is, unless this file tells it.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.update(
            PYTHONUSERBASE=site.getuserbase(),
            HOME=home,
            USERPROFILE=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # On any system, this keeps Ray to loopback.
            AWS_EC2_METADATA_DISABLED="true",
        )
        import ray  # It reads those settings as it is imported.

        # Having found a TPU, Ray would ask Google's metadata address about it.
        with ray.init("local", num_cpus=cores, num_gpus=0, resources={"TPU": 0}, include_dashboard=False):
            yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--texts", type=Path, metavar="FILE")
    parser.add_argument("--output", type=Path, metavar="FOLDER")
    parser.add_argument("--workers", type=int, default=2, metavar="N")
    arguments = parser.parse_args()
    texts = arguments.texts.read_text("utf-8").splitlines() if arguments.texts else QUESTIONS + SENTENCES

    # Ray gives each worker one core, so the model must not start a thread for every core of the machine.
    model = webnn.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"), webnn.create_context(threads=1))
    tokenizer_file = hf_hub_download(REPOSITORY, "tokenizer.json")

    with private_cluster(arguments.workers):
        import ray.data

        dataset = ray.data.from_items([{"text": text} for text in texts], override_num_blocks=2 * arguments.workers)
        embedded = dataset.map_batches(
            Embedder,
            fn_constructor_args=(model, tokenizer_file),
            batch_size=32,
            compute=ray.data.ActorPoolStrategy(size=arguments.workers),
            num_cpus=1,
        ).materialize()
        if arguments.output:
            embedded.write_parquet(str(arguments.output.absolute()))
        print(f"Embedded {embedded.count()} texts: {embedded.schema()}")


if __name__ == "__main__":
    main()
