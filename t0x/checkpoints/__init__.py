"""Weights in and out: Hugging Face, PEFT, T5X and t0x's own model directories."""
