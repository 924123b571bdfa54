"""`t0x convert`."""

import argparse
from typing import Any

import t0x


def add_convert(commands: Any) -> None:
    summary = "Write a model as a Hugging Face folder, a T5X checkpoint or a PEFT adapter."
    parser = commands.add_parser("convert", help=summary, description=summary, allow_abbrev=False)
    parser.add_argument("source", metavar="SOURCE", help="any model that `t0x eval` reads")
    parser.add_argument("target", metavar="TARGET", help="a new folder; T5X expects the name checkpoint_<step>")
    parser.add_argument("--to", choices=["hf", "t5x", "peft"], required=True, help="peft writes an adapter alone")
    parser.add_argument("--vocabulary", help="a SentencePiece model or tokenizer.json, if the model has none")
    parser.add_argument("--mlp_activation", help="of a T5X checkpoint, if not the usual one")
    parser.add_argument("--max_distance", type=int, help="of a T5X checkpoint's position bias, if not 128")
    switch: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
    parser.add_argument("--input_eos", help="whether its inputs end with EOS, if its files are wrong", **switch)
    parser.add_argument("--chat_template", help="whether it is asked through its chat template", **switch)
    parser.add_argument("--base_model", help="where an adapter's base is, if it has moved")
    parser.set_defaults(run=_convert)


def _convert(flags: argparse.Namespace) -> None:
    names = "vocabulary", "mlp_activation", "max_distance", "base_model", "input_eos", "chat_template"
    loading = {name: getattr(flags, name) for name in names}
    print(f"Wrote {t0x.convert(flags.source, flags.target, flags.to, **loading)}.")
