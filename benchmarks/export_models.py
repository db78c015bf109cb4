"""Fetch pretrained models and export them to ONNX, unedited, with both of PyTorch's exporters.

    python benchmarks/export_models.py FOLDER [NAME...]

Needs torch, transformers and onnxscript, and not simaccel, so it can run in an environment of its own.
"""

import shutil
import sys
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download

IMAGE = {"pixel_values": torch.zeros(1, 3, 224, 224)}
TEXT = {"input_ids": torch.arange(32)[None], "attention_mask": torch.ones(1, 32, dtype=torch.int64)}
EXPORTED = {
    "resnet50": ("microsoft/resnet-50", transformers.AutoModelForImageClassification, IMAGE),
    "vit": ("google/vit-base-patch16-224", transformers.AutoModelForImageClassification, IMAGE),
    "distilgpt2": ("distilbert/distilgpt2", transformers.AutoModelForCausalLM, TEXT),
    "whisper_encoder": ("openai/whisper-tiny", transformers.AutoModel, {"input_features": torch.zeros(1, 80, 3000)}),
}
PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
}


class FirstOutput(torch.nn.Module):
    """A transformers model with positional inputs and one tensor out."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs)))[0]


def export(name: str, folder: Path) -> None:
    if name in PUBLISHED:
        shutil.copyfile(hf_hub_download(*PUBLISHED[name]), folder / f"{name}.onnx")
        return
    repository, loader, examples = EXPORTED[name]
    model = loader.from_pretrained(repository)
    model.config.use_cache = False
    module = FirstOutput(model.encoder if name.endswith("encoder") else model, list(examples)).eval()
    for exporter in ("torchscript", "dynamo"):
        path = folder / f"{name}_{exporter}.onnx"
        torch.onnx.export(
            module,
            tuple(examples.values()),
            path,
            input_names=list(examples),
            output_names=["output"],
            dynamo=exporter == "dynamo",
        )


if __name__ == "__main__":
    destination = Path(sys.argv[1])
    destination.mkdir(parents=True, exist_ok=True)
    for model_name in sys.argv[2:] or [*PUBLISHED, *EXPORTED]:
        export(model_name, destination)
