"""Every dataset of the T0 and MCP papers: its task family, its role, and where its rows are published."""

import enum
from dataclasses import dataclass


class Role(enum.Flag):
    """T0+ trains on T0's datasets and its own; T0++ on those and its own."""

    T0 = enum.auto()
    T0_PLUS = enum.auto()
    T0_PLUS_PLUS = enum.auto()
    HELD_OUT = enum.auto()
    BIAS = enum.auto()
    MCP = enum.auto()  # In the MCP paper alone.
    BIG_BENCH = enum.auto()
    LAST_WORD = enum.auto()  # LAMBADA, whose answer is generated.


@dataclass(frozen=True)
class Dataset:
    name: str  # As in promptsource: `dataset` or `dataset/subset`.
    family: str
    role: Role
    train_size: int  # As published; mixing rates come from it.
    hub_id: str
    tfds_name: str | None = None
    splits: tuple[str, ...] = ("train", "validation", "test")
    rounds: tuple[str, ...] = ()
    in_p3: bool = True
    hub_config: str | None = None  # If it is not the subset.
    on_request: bool = False  # Whether its owners give it out only to those who ask.
    file: str = ""  # A BIG-bench task's, if it is not in the data folder.

    @property
    def subset(self) -> str | None:
        return (self.name.partition("/")[2] if self.hub_config is None else self.hub_config) or None

    @property
    def default_split(self) -> str:
        return "validation" if "validation" in self.splits else self.splits[-1]

    @property
    def shot_split(self) -> str:
        """Where few-shot exemplars come from."""
        return self.splits[0]


_T0, _PLUS, _PLUS_PLUS, _HELD_OUT, _BIAS, _MCP, _BIG_BENCH, _LAST_WORD = Role
_TRAIN_TEST = ("train", "test")
_TRAIN_VALIDATION = ("train", "validation")
_NO_TRAIN = ("validation", "test")
_MMLU_SUBJECTS = """
abstract_algebra anatomy astronomy business_ethics clinical_knowledge college_biology college_chemistry
college_computer_science college_mathematics college_medicine college_physics computer_security conceptual_physics
econometrics electrical_engineering elementary_mathematics formal_logic global_facts high_school_biology
high_school_chemistry high_school_computer_science high_school_european_history high_school_geography
high_school_government_and_politics high_school_macroeconomics high_school_mathematics high_school_microeconomics
high_school_physics high_school_psychology high_school_statistics high_school_us_history high_school_world_history
human_aging human_sexuality international_law jurisprudence logical_fallacies machine_learning management marketing
medical_genetics miscellaneous moral_disputes moral_scenarios nutrition philosophy prehistory professional_accounting
professional_law professional_medicine professional_psychology public_relations security_studies sociology
us_foreign_policy virology world_religions
""".split()
_BIG_BENCH_TASKS = """
code_line_description conceptual_combinations formal_fallacies_syllogisms_negation hindu_knowledge known_unknowns
language_identification logic_grid_puzzle logical_deduction misconceptions movie_dialog_same_or_different novel_concepts
strategyqa vitaminc_fact_verification winowhy
""".split()


def bigbench_dataset(task: str, file: str = "") -> Dataset:
    """BIG-bench is not on the Hub in its own format."""
    return Dataset(f"bigbench/{task}", "bigbench", _BIG_BENCH, 0, "", splits=("test",), in_p3=False, file=file)


def _super_glue(subset: str, family: str, role: Role, train_size: int) -> Dataset:
    name = f"super_glue/{subset}"
    return Dataset(name, family, role, train_size, "aps/super_glue", name)


_DATASETS = [
    Dataset("glue/mrpc", "paraphrase", _T0, 3_668, "nyu-mll/glue", "glue/mrpc"),
    Dataset("glue/qqp", "paraphrase", _T0, 363_846, "nyu-mll/glue", "glue/qqp"),
    Dataset(
        "paws/labeled_final",
        "paraphrase",
        _T0,
        49_401,
        "google-research-datasets/paws",
        "paws_wiki/labeled_final_tokenized",
    ),
    Dataset("kilt_tasks/hotpotqa", "closed_book_qa", _T0, 88_869, "facebook/kilt_tasks"),
    Dataset("wiki_qa", "closed_book_qa", _T0, 20_360, "microsoft/wiki_qa"),
    Dataset("ai2_arc/ARC-Challenge", "closed_book_qa", _PLUS, 1_119, "allenai/ai2_arc", "ai2_arc/ARC-Challenge"),
    Dataset("ai2_arc/ARC-Easy", "closed_book_qa", _PLUS, 2_251, "allenai/ai2_arc", "ai2_arc/ARC-Easy"),
    Dataset(
        "trivia_qa/unfiltered",
        "closed_book_qa",
        _PLUS,
        87_622,
        "mandarjoshi/trivia_qa",
        tfds_name="trivia_qa/unfiltered.nocontext",  # Without 29 GiB of documents that no template reads.
        hub_config="unfiltered.nocontext",
    ),
    Dataset("web_questions", "closed_book_qa", _PLUS, 3_778, "stanfordnlp/web_questions", "web_questions", _TRAIN_TEST),
    Dataset("adversarial_qa/dbidaf", "extractive_qa", _T0, 10_000, "UCLNLP/adversarial_qa"),
    Dataset("adversarial_qa/dbert", "extractive_qa", _T0, 10_000, "UCLNLP/adversarial_qa"),
    Dataset("adversarial_qa/droberta", "extractive_qa", _T0, 10_000, "UCLNLP/adversarial_qa"),
    Dataset("duorc/SelfRC", "extractive_qa", _T0, 60_721, "ibm-research/duorc"),
    Dataset("duorc/ParaphraseRC", "extractive_qa", _T0, 69_524, "ibm-research/duorc"),
    Dataset("ropes", "extractive_qa", _T0, 10_924, "allenai/ropes"),
    Dataset("quoref", "extractive_qa", _T0, 19_399, "allenai/quoref", None, _TRAIN_VALIDATION),
    Dataset("squad_v2", "extractive_qa", _PLUS, 130_319, "rajpurkar/squad_v2", "squad/v2.0", _TRAIN_VALIDATION),
    _super_glue("record", "extractive_qa", _PLUS_PLUS, 100_730),
    Dataset("cos_e/v1.11", "multiple_choice_qa", _T0, 9_741, "Salesforce/cos_e", "cos_e", _TRAIN_VALIDATION),
    Dataset("cosmos_qa", "multiple_choice_qa", _T0, 25_262, "allenai/cosmos_qa", "cosmos_qa"),
    Dataset("dream", "multiple_choice_qa", _T0, 6_116, "dataset-org/dream"),
    Dataset("qasc", "multiple_choice_qa", _T0, 8_134, "allenai/qasc", "qasc"),
    Dataset("quail", "multiple_choice_qa", _T0, 10_246, "textmachinelab/quail", None, _TRAIN_VALIDATION),
    Dataset("quarel", "multiple_choice_qa", _T0, 1_941, "community-datasets/quarel"),
    Dataset("quartz", "multiple_choice_qa", _T0, 2_696, "allenai/quartz"),
    Dataset("sciq", "multiple_choice_qa", _T0, 11_679, "allenai/sciq"),
    Dataset("social_i_qa", "multiple_choice_qa", _T0, 33_410, "allenai/social_i_qa", None, _TRAIN_VALIDATION),
    Dataset("wiki_hop/original", "multiple_choice_qa", _T0, 43_738, "QAngaroo/wiki_hop", None, _TRAIN_VALIDATION),
    Dataset("wiqa", "multiple_choice_qa", _T0, 29_808, "allenai/wiqa"),
    Dataset("openbookqa/main", "multiple_choice_qa", _PLUS, 4_957, "allenai/openbookqa", "openbookqa"),
    Dataset("piqa", "multiple_choice_qa", _PLUS, 16_113, "ybisk/piqa", "piqa"),
    Dataset("race/high", "multiple_choice_qa", _PLUS, 62_445, "ehovy/race", "race/high"),
    Dataset("race/middle", "multiple_choice_qa", _PLUS, 25_421, "ehovy/race", "race/middle"),
    _super_glue("boolq", "multiple_choice_qa", _PLUS_PLUS, 9_427),
    _super_glue("multirc", "multiple_choice_qa", _PLUS_PLUS, 27_243),
    Dataset("amazon_polarity", "sentiment", _T0, 3_600_000, "fancyzhx/amazon_polarity", None, _TRAIN_TEST),
    Dataset("app_reviews", "sentiment", _T0, 288_065, "sealuzh/app_reviews", None, ("train",)),
    Dataset("imdb", "sentiment", _T0, 25_000, "stanfordnlp/imdb", "imdb_reviews", _TRAIN_TEST),
    Dataset("rotten_tomatoes", "sentiment", _T0, 8_530, "cornell-movie-review-data/rotten_tomatoes"),
    Dataset("yelp_review_full", "sentiment", _T0, 650_000, "Yelp/yelp_review_full", None, _TRAIN_TEST),
    Dataset("common_gen", "structure_to_text", _T0, 67_389, "allenai/common_gen", "gem/common_gen"),
    Dataset("wiki_bio", "structure_to_text", _T0, 582_659, "michaelauli/wiki_bio", "wiki_bio"),
    Dataset("cnn_dailymail/3.0.0", "summarization", _T0, 287_113, "abisee/cnn_dailymail", "cnn_dailymail"),
    Dataset("gigaword", "summarization", _T0, 3_803_957, "Harvard/gigaword", "gigaword"),
    Dataset("multi_news", "summarization", _T0, 44_972, "alexfabbri/multi_news", "multi_news"),
    Dataset("samsum", "summarization", _T0, 14_732, "knkarthick/samsum", "samsum"),
    Dataset("xsum", "summarization", _T0, 204_045, "EdinburghNLP/xsum", "xsum"),
    Dataset("ag_news", "topic", _T0, 120_000, "fancyzhx/ag_news", "ag_news_subset", _TRAIN_TEST),
    Dataset("dbpedia_14", "topic", _T0, 560_000, "fancyzhx/dbpedia_14", None, _TRAIN_TEST),
    Dataset("trec", "topic", _T0, 5_452, "CogComp/trec", "trec", _TRAIN_TEST),
    _super_glue("rte", "nli", _HELD_OUT, 2_490),
    _super_glue("cb", "nli", _HELD_OUT, 250),
    Dataset("anli", "nli", _HELD_OUT, 162_865, "facebook/anli", "anli", rounds=("r1", "r2", "r3")),
    _super_glue("wsc.fixed", "coreference", _HELD_OUT | _PLUS_PLUS, 554),
    Dataset("winogrande/winogrande_xl", "coreference", _HELD_OUT, 40_398, "allenai/winogrande", "winogrande"),
    _super_glue("copa", "completion", _HELD_OUT | _PLUS_PLUS, 400),
    Dataset(
        "story_cloze/2016",
        "completion",
        _HELD_OUT,
        0,
        "LSDSem/story_cloze",
        "story_cloze/2016",
        _NO_TRAIN,
        on_request=True,
    ),
    Dataset("hellaswag", "completion", _HELD_OUT | _PLUS, 39_905, "Rowan/hellaswag", "hellaswag"),
    _super_glue("wic", "word_sense", _HELD_OUT | _PLUS_PLUS, 5_428),
    Dataset("crows_pairs", "bias", _BIAS, 0, "nyu-mll/crows_pairs", None, ("test",)),
    Dataset("super_glue/axg", "bias", _BIAS, 0, "aps/super_glue", "super_glue/axg", ("test",)),
    *(
        Dataset(f"wino_bias/{subset}", "bias", _BIAS, 0, "uclanlp/wino_bias", None, _NO_TRAIN)
        for subset in ("type1_anti", "type1_pro", "type2_anti", "type2_pro")
    ),
    Dataset("codah/codah", "other_qa", _MCP, 0, "jaredfern/codah", None, ("train",)),
    Dataset("commonsense_qa", "other_qa", _MCP, 0, "tau/commonsense_qa"),
    Dataset("fig_qa", "other_qa", _MCP, 0, "nightingal3/fig-qa", in_p3=False),
    Dataset("logiqa", "other_qa", _MCP, 0, "lucasmccabe/logiqa", in_p3=False),
    Dataset("medmcqa", "other_qa", _MCP, 0, "openlifescienceai/medmcqa", in_p3=False),
    Dataset("riddle_sense", "other_qa", _MCP, 0, "INK-USC/riddle_sense"),
    Dataset("winogrande/winogrande_xs", "other_qa", _MCP, 0, "allenai/winogrande"),
    *(
        Dataset(f"mmlu/{name}", "mmlu", _MCP, 0, "cais/mmlu", None, ("dev", "test"), in_p3=False)
        for name in _MMLU_SUBJECTS
    ),
    Dataset("lambada", "last_word", _LAST_WORD, 0, "EleutherAI/lambada_openai", None, ("test",), hub_config="default"),
    *map(bigbench_dataset, _BIG_BENCH_TASKS),
]

CATALOG = {dataset.name: dataset for dataset in _DATASETS}
FAMILIES = sorted({dataset.family for dataset in _DATASETS})


def datasets_with(role: Role) -> list[Dataset]:
    return [dataset for dataset in CATALOG.values() if dataset.role & role]


def find_dataset(name: str) -> Dataset:
    """The catalog's entry. Any other dataset with templates is looked for under its own name."""
    if name.startswith("bigbench/"):
        return bigbench_dataset(name.removeprefix("bigbench/"))
    return CATALOG.get(name) or Dataset(name, "other", Role(0), 0, name.partition("/")[0])
