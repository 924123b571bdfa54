"""Made-up rows for every dataset of T0's training and evaluation, published as each is on the Hub."""

import io
import zipfile
from collections import defaultdict

from t0x.sources.script_datasets import ORIGINS
from t0x.tasks.catalog import Role, datasets_with

TEXT, QUESTION, WORDS = "Ann lit the stove. Bo made tea.", "Who made tea?", ["Ann", "Bo", "Cy", "Di", "Ed"]
SCRIPTS = {"dataset-org/dream": "plain_text", "QAngaroo/wiki_hop": "original"}  # With the subset of the Parquet copy.
SCRIPTS |= dict.fromkeys(
    ["allenai/cosmos_qa", "allenai/quoref", "allenai/social_i_qa", "allenai/wiqa", "CogComp/trec"], "default"
)


def texts(names, **fields):
    return {name: QUESTION if "question" in name else TEXT for name in names.split()} | fields


def labelled(names, count=2, **fields):
    return [texts(names, **fields, label=label) for label in range(count)]


def words(names):
    return dict(zip(names.split(), WORDS, strict=False))


def lettered(count):
    return {"text": WORDS[:count], "label": list("ABCDE"[:count])}


SPAN = {"text": ["Bo"], "answer_start": [19]}
ROWS = {
    "glue/mrpc": labelled("sentence1 sentence2"),
    "glue/qqp": labelled("question1 question2"),
    "paws": labelled("sentence1 sentence2"),
    "kilt_tasks": [{"input": QUESTION, "output": [{"answer": "Bo"}]}],
    "wiki_qa": labelled("question answer document_title"),
    "adversarial_qa": [texts("context question", answers=SPAN, metadata={"split": "train"})],
    "duorc": [texts("plot question title", answers=["Bo"], no_answer=False)],
    "ropes": [texts("background situation question", answers={"text": ["Bo"]})],
    "quoref": [texts("context question title", answers=SPAN)],
    "cos_e": [texts("question abstractive_explanation extractive_explanation", choices=WORDS, answer="Bo")],
    "cosmos_qa": labelled("context question", **words("answer0 answer1 answer2 answer3")),
    "dream": [texts("question", dialogue=["W: Tea?", "M: Yes."], choice=WORDS[:3], answer="Bo")],
    "qasc": [texts("question fact1 fact2 combinedfact formatted_question", choices=lettered(5), answerKey="B")],
    "quail": [texts("context question", answers=WORDS[:4], correct_answer_id=1)],
    "quarel": [{"question": "Who made tea? (A) Ann (B) Bo", "answer_index": 1,
                "world_literals": {"world1": ["Ann"], "world2": ["Bo"]}}],
    "quartz": [texts("para question", choices=lettered(2), answerKey="B")],
    "sciq": [texts("support question", **words("distractor1 correct_answer distractor2 distractor3"))],
    "social_i_qa": [texts("context question", **words("answerA answerB answerC"), label="2")],
    "wiki_hop": [{"question": "maker_of tea", "answer": "Bo", "candidates": WORDS, "supports": [TEXT]}],
    "wiqa": [texts("question_stem", question_para_step=["Light it.", "Boil it.", "Pour it."], answer_label="more",
                   answer_label_as_choice="A", metadata_question_type="INPARA_EFFECT",
                   choices={"text": ["more", "less", "no effect"], "label": list("ABC")})],
    "amazon_polarity": labelled("title content"),
    "app_reviews": [texts("review package_name", star=4)],
    "imdb": labelled("text"),
    "rotten_tomatoes": labelled("text"),
    "yelp_review_full": labelled("text"),
    "common_gen": [{"concepts": ["tea", "make"], "target": TEXT}],
    "cnn_dailymail": [texts("article highlights")],
    "samsum": [texts("dialogue summary")],
    "xsum": [texts("document summary")],
    "ag_news": labelled("text"),
    "dbpedia_14": labelled("title content"),
    "trec": [{"text": QUESTION, "coarse_label": coarse, "fine_label": fine}
             for coarse, fine in enumerate([0, 2, 24, 28, 32, 37])],
    "super_glue/rte": labelled("premise hypothesis"),
    "super_glue/cb": labelled("premise hypothesis"),
    "anli": labelled("premise hypothesis"),
    "super_glue/wsc.fixed": labelled("text", span1_text="Ann", span2_text="she", span1_index=0, span2_index=4),
    "winogrande": [{"sentence": "So _ made tea.", "option1": "Ann", "option2": "Bo", "answer": "2"}],
    "super_glue/copa": [texts("premise", **words("choice1 choice2"), question=x, label=1) for x in ("cause", "effect")],
    "hellaswag": [texts("ctx ctx_a activity_label", ctx_b="he", endings=WORDS[:4], label="1", source_id="wikihow~1")],
    "super_glue/wic": labelled("sentence1 sentence2", word="tea"),
}  # fmt: skip


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


_BIOGRAPHIES = {
    "box": "name_1:ann\tname_2:lee\timage:<none>\tbirth_date_1:4:30\n"
    + "\t".join(f"known_for_{number}:w{number}" for number in range(1, 12))
    + "\n",
    "title": "ann lee\nbo\n", "nb": "2\n1\n", "sent": "ann cooks .\nshe sings .\nbo makes tea .\n",
}  # fmt: skip
TEXT_FILES = {
    "alexfabbri/multi_news": {
        f"data/{split}.{kind}": text.encode()
        for split in ("train", "val", "test")
        for kind, text in (("src.cleaned", f"One NEWLINE_CHAR a\rb ||||| {split} \nTwo\n"), ("tgt", "- Tea.\n- Hot.\n"))
    },
    "Harvard/gigaword": {
        "data/ggw_data.zip": zipped({
            f"org_data/{split}.{side}.txt": f"{split} <unk> {side} \n"
            for split in ("train", "dev", "test") for side in ("src", "tgt")
        })
    },
    "michaelauli/wiki_bio": {
        "data/wikipedia-biography-dataset.zip": zipped({
            f"wikipedia-biography-dataset/{split}/{split}.{kind}": text
            for split in ("train", "valid", "test") for kind, text in _BIOGRAPHIES.items()
        })
    },
}  # fmt: skip


def rows_of(dataset):
    return ROWS.get(dataset.name) or ROWS[dataset.name.partition("/")[0]]


def publish(hub):
    subsets = defaultdict(dict)
    for dataset in datasets_with(Role.T0 | Role.HELD_OUT):
        if dataset.hub_id not in TEXT_FILES and not dataset.on_request:
            splits = [f"{x}_{round}" for x in ("train", "dev") for round in dataset.rounds] or dataset.splits
            subset = SCRIPTS.get(dataset.hub_id) or dataset.subset or "default"
            subsets[dataset.hub_id][subset] = dict.fromkeys(splits, rows_of(dataset))
    for name in [*subsets, *TEXT_FILES]:
        commit = ORIGINS[name].commit if name in ORIGINS else None
        if name in SCRIPTS or name in TEXT_FILES:
            hub.push_script(name, TEXT_FILES.get(name, ()), subsets.get(name), commit)
        else:
            hub.push_tables(name, subsets[name])
