"""Language models: prefill and decode as ordinary graphs, and what a whole generation comes to."""

from simaccel.llm.config import LanguageModel, is_llm, llm_names, load_llm
from simaccel.llm.generation import SIZES, simulate_llm
from simaccel.llm.result import LlmResult

__all__ = ["SIZES", "LanguageModel", "LlmResult", "is_llm", "llm_names", "load_llm", "simulate_llm"]
