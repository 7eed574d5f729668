"""The benchmarks' inputs by name: real wide data, and generated stand-ins of any shape.

Arrays are kept between runs in the folder that `SHOALKIT_BENCH_DATA` names, if it is set.
"""

import os
from pathlib import Path

import numpy as np

from benchmarks.common import mixture, resampled_higgs, uniform

TOKEN_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def _word_table(model):
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(model, "model.safetensors"), "numpy") as file:
        [name] = (key for key in file.keys() if key.endswith("word_embeddings.weight"))  # noqa: SIM118
        return file.get_tensor(name).astype(np.float32, copy=False)


def tokens():
    """Real: a multilingual model's 250,037 x 384 word embeddings, from Hugging Face."""
    return _word_table(TOKEN_MODEL)


def bert_tokens():
    """Real: multilingual BERT's 119,547 x 768 word embeddings. Nothing was tuned on them."""
    return _word_table("google-bert/bert-base-multilingual-cased")


def patches():
    """Real: all 6 x 6 colour patches of scikit-learn's two sample images, 535,940 x 108."""
    from sklearn.datasets import load_sample_images

    windows = np.lib.stride_tricks.sliding_window_view
    parts = [windows(image, (6, 6, 3)).reshape(-1, 108) for image in load_sample_images().images]
    return np.concatenate(parts).astype(np.float32)


REAL = {"tokens": tokens, "bert_tokens": bert_tokens, "patches": patches}
STAND_INS = {"mixture": mixture, "higgs": resampled_higgs, "uniform": uniform}


def load(name):
    """The float32 rows of a real set such as "tokens", or of a stand-in: "mixture-5000000x18"."""
    folder = os.environ.get("SHOALKIT_BENCH_DATA")
    path = Path(folder, f"{name}.npy") if folder else None
    if path and path.exists():
        return np.load(path)
    kind, _, shape = name.partition("-")
    X = STAND_INS[kind](*map(int, shape.split("x"))) if shape else REAL[kind]()
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(draft := path.with_suffix(f".{os.getpid()}.npy"), X)
        draft.replace(path)
    return X
