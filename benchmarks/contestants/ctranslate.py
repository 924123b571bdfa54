"""CTranslate2, which has no bfloat16 on a CPU."""

import os
import tempfile

import ctranslate2
import torch
import transformers

from benchmarks.contestants.pytorch import DEVICE, load

BATCH_TOKENS = {"cpu": 1024, "cuda": 16_384}[DEVICE]
# The fastest of those tried on two cores. Each worker runs a batch of its own, on its share of the cores.
WORKERS, GENERATING_ROWS, GENERATING_TOKENS = {"cpu": (2, 128, 2048), "cuda": (1, 512, 65_536)}[DEVICE]


class _Converter(ctranslate2.converters.TransformersConverter):
    def load_model(self, model_class, name, **options):
        return load(name, torch.float32)


class CTranslate2:
    def __init__(self, name, dtype):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.is_t5 = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
        engine = ctranslate2.Translator if self.is_t5 else ctranslate2.Generator
        with tempfile.TemporaryDirectory() as folder:
            _Converter(name).convert(folder, force=True)
            threads = {"inter_threads": WORKERS, "intra_threads": max(1, os.cpu_count() // WORKERS)}
            self.engine = engine(folder, DEVICE, compute_type=dtype, **threads)
        self.batching = {"max_batch_size": BATCH_TOKENS, "batch_type": "tokens"}

    def words(self, tokens):
        return self.tokenizer.convert_ids_to_tokens(tokens)

    def score(self, requests):
        """It adds EOS to a target itself, and the first scores are those of the tokens that it was given."""
        pairs = [(context, choice) for context, choices in requests for choice in choices]
        if not self.is_t5:
            texts = [self.words(context + choice) for context, choice in pairs]
            answers = iter(self.engine.score_batch(texts, max_input_length=0, **self.batching))
            return [[sum(next(answers).log_probs[-len(choice) :]) for choice in choices] for _, choices in requests]
        eos = (self.tokenizer.eos_token_id,)
        sources = [self.words(context) for context, _ in pairs]
        targets = [self.words(choice[:-1] if choice[-1:] == eos else choice) for _, choice in pairs]
        answers = iter(self.engine.score_batch(sources, targets, max_input_length=0, **self.batching))
        return [[sum(next(answers).log_probs[: len(choice)]) for choice in choices] for _, choices in requests]

    def generate(self, starts, eos, decoding):
        contexts, limit = [self.words(context) for context, _ in starts], max(limit for _, limit in starts)
        beams, samples = decoding.get("beams", 1), decoding.get("num_samples", 1)
        by_tokens = GENERATING_TOKENS * len(contexts) // sum(map(len, contexts))
        rows = max(1, min(GENERATING_ROWS // beams // samples, by_tokens, -(-len(contexts) // WORKERS)))
        options = {"beam_size": beams, "return_end_token": True, "max_batch_size": rows}
        if "temperature" in decoding:
            options |= {"sampling_temperature": decoding["temperature"], "sampling_topp": decoding["top_p"]}
            options |= {"sampling_topk": 0, "num_hypotheses": samples}
        if self.is_t5:
            lengths = {"max_input_length": 0, "min_decoding_length": 0, "max_decoding_length": limit}
            rows = [x for row in self.engine.translate_batch(contexts, **lengths, **options) for x in row.hypotheses]
        else:
            answers = self.engine.generate_batch(contexts, max_length=limit, include_prompt_in_result=False, **options)
            rows = [x for row in answers for x in row.sequences]
        return [tuple(self.tokenizer.convert_tokens_to_ids(row)) for row in rows]
