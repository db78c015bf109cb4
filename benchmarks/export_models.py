"""Fetch pretrained models as ONNX files: published ones, and unedited exports by both of PyTorch's exporters.

    python benchmarks/export_models.py FOLDER [NAME...]

Needs huggingface_hub, and for exports torch, transformers and onnxscript. It does not need simaccel, so it can run
in an environment of its own.
"""

import shutil
import sys
from pathlib import Path

PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
}
IMAGE, TEXT = {"pixel_values": (1, 3, 224, 224)}, {"input_ids": (1, 32), "attention_mask": (1, 32)}
EXPORTED = {
    "resnet50": ("microsoft/resnet-50", "AutoModelForImageClassification", IMAGE),
    "vit": ("google/vit-base-patch16-224", "AutoModelForImageClassification", IMAGE),
    "distilgpt2": ("distilbert/distilgpt2", "AutoModelForCausalLM", TEXT),
    "bert": ("google-bert/bert-base-uncased", "AutoModel", {"input_ids": (1, 128), "attention_mask": (1, 128)}),
    "whisper_encoder": ("openai/whisper-tiny", "AutoModel", {"input_features": (1, 80, 3000)}),
}
NAMES = [*PUBLISHED, *(f"{name}_{exporter}" for name in EXPORTED for exporter in ("torchscript", "dynamo"))]


def fetch(name: str, folder: Path) -> Path:
    """The file for one of NAMES, made unless it is there."""
    path = folder / f"{name}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        if name in PUBLISHED:
            from huggingface_hub import hf_hub_download

            shutil.copyfile(hf_hub_download(*PUBLISHED[name]), path)
        else:
            _export(*name.rsplit("_", 1), path=path)
    return path


def _export(name: str, exporter: str, *, path: Path) -> None:
    import torch
    import transformers

    repository, loader, shapes = EXPORTED[name]
    whole = getattr(transformers, loader).from_pretrained(repository)
    whole.config.use_cache = False

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = whole.encoder if name.endswith("encoder") else whole

        def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
            return self.model(**dict(zip(shapes, inputs)))[0]

    examples = tuple(
        torch.ones(shape, dtype=torch.int64 if "input_ids" in shapes else None) for shape in shapes.values()
    )
    names = {"input_names": list(shapes), "output_names": ["output"]}
    torch.onnx.export(FirstOutput().eval(), examples, path, dynamo=exporter == "dynamo", **names)


if __name__ == "__main__":
    for wanted in sys.argv[2:] or NAMES:
        fetch(wanted, Path(sys.argv[1]))
