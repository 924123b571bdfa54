"""The names that papers use for T0's held-out datasets."""

import re

SHORT_NAMES = {
    "anli": "ANLI",
    "hellaswag": "HellaSwag",
    "lambada": "LAMBADA",
    "story_cloze/2016": "Story Cloze",
    "super_glue/cb": "CB",
    "super_glue/copa": "COPA",
    "super_glue/rte": "RTE",
    "super_glue/wic": "WiC",
    "super_glue/wsc.fixed": "WSC",
    "winogrande/winogrande_xl": "Winogrande",
}


def shortened_label(label: str) -> str:
    """Of a label that starts with a dataset's name."""
    dataset, *rest = re.split(r"(?=[ ,])", re.sub(r"^anli dev_r(?=\d)", "anli R", label), maxsplit=1)
    return "".join([SHORT_NAMES.get(dataset, dataset), *rest])
