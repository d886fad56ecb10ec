"""Answer a prompt with SmolLM2, a small chat model, or with the model that a second argument names.

    pip install ".[chat]"
    python examples/generate_text.py "Why is the sky blue?"

Run these in the repository's folder. The first run downloads the model, which is 270 MB.
"""

import argparse

import webnn

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
parser.add_argument("model", nargs="?", default="hf://HuggingFaceTB/SmolLM2-135M-Instruct")
arguments = parser.parse_args()

writer = webnn.load_language_model(arguments.model)
# Without a penalty, so small a model soon goes round in circles.
for text in writer.generate(arguments.prompt, max_tokens=100, repetition_penalty=1.1):
    print(text, end="", flush=True)
print()
