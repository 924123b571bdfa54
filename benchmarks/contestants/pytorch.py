"""transformers on PyTorch: tuned, tuned and compiled, and as the T0 authors' script runs it."""

import copy
import os
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors import safe_open
from torch.nn.utils.rnn import pad_sequence

from benchmarks.contestants.onednn import use_onednn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Other sizes were no faster, on two cores or on an H100.
SCORING_TOKENS = {"cpu": 1024, "cuda": 8192}[DEVICE]
GENERATING_ROWS, GENERATING_TOKENS = {"cpu": (256, 8192), "cuda": (512, 65_536)}[DEVICE]


def load(name, dtype):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if not transformers.AutoConfig.from_pretrained(name).is_encoder_decoder:
        return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(DEVICE)
    model = transformers.T5ForConditionalGeneration.from_pretrained(name, dtype=dtype)
    folder = name if Path(name).is_dir() else snapshot_download(name, allow_patterns="*.safetensors")
    for file in Path(folder).glob("*.safetensors"):
        with safe_open(file, "pt") as stored:
            if "lm_head.weight" in stored.keys():  # noqa: SIM118 (it is no dict)
                # transformers 5 may tie the output layer to the embedding regardless.
                model.lm_head.weight = torch.nn.Parameter(stored.get_tensor("lm_head.weight").to(dtype))
    for stack in (model.encoder, model.decoder):  # The fused attention kernels refuse the bias as T5 lays it out.
        own = stack.block[0].layer[0].SelfAttention
        own.compute_bias = lambda *given, compute=own.compute_bias, **named: compute(*given, **named).contiguous()
    return model.to(DEVICE)


def fuse_activations(model):
    for module in model.modules():
        if isinstance(getattr(module, "act", None), transformers.activations.NewGELUActivation):
            module.act = torch.nn.GELU("tanh")  # The same function, as one kernel.


def by_length(items, most_rows, most_tokens, added_length):
    """Batches, longest first. Sorting the whole job at once gives the least padding that sorting can."""
    waiting = sorted(items, key=lambda item: -len(item[0]))
    while waiting:
        rows = max(1, min(most_rows, most_tokens // (len(waiting[0][0]) + added_length)))
        yield waiting[:rows]
        del waiting[:rows]


def padded(sequences, value=0, side="right"):
    rows = [torch.tensor(tokens) for tokens in sequences]
    return pad_sequence(rows, batch_first=True, padding_value=value, padding_side=side).to(DEVICE, non_blocking=True)


def in_groups(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


def token_losses(logits, labels):
    losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none")
    return losses.view(labels.shape)


class Tuned:
    """Batches sorted by length, one encoder pass for each input, and one decoder step for all of MCP's letters.

    A decoder reads each context once for all its choices, and what all contexts begin with once for all of them.
    """

    def __init__(self, name, dtype):
        self.name, self.dtype, self.model = name, getattr(torch, dtype), None

    @property
    def peak_device_bytes(self):
        return DEVICE == "cuda" and torch.cuda.max_memory_allocated()

    def loaded(self, dtype):
        if self.model is None:
            self.model = load(self.name, dtype)
        return self.model

    def tuned(self, packed=True):
        if self.model is None:
            fuse_activations(self.loaded(self.dtype))
            if DEVICE == "cpu":
                use_onednn(self.model, packed)
        return self.model

    @torch.inference_mode()
    def score(self, requests):
        self.tuned()
        merged, pairs, pending = {}, [], []
        for context, choices in requests:
            merged.setdefault(context, {}).update(dict.fromkeys(choices))
        score_batch = (
            self.score_batch if self.model.config.is_encoder_decoder else SharedCache(self.model, merged).score
        )
        for batch in self.batches([(context, list(choices)) for context, choices in merged.items()]):
            pairs += [(context, choice) for context, choices in batch for choice in choices]
            pending.append(score_batch(batch))
        scores = dict(zip(pairs, torch.cat(pending).tolist(), strict=True))
        return [[scores[context, choice] for choice in choices] for context, choices in requests]

    def batches(self, requests):
        batch, tokens = [], 0
        for context, choices in sorted(requests, key=lambda request: (len(request[0]), len(request[1][0]))):
            batch.append((context, choices))
            if (tokens := tokens + len(context) + sum(map(len, choices))) >= SCORING_TOKENS:
                yield batch
                batch, tokens = [], 0
        if batch:
            yield batch

    def score_batch(self, batch):
        inputs = padded([context for context, _ in batch])
        owners = torch.tensor([number for number, (_, choices) in enumerate(batch) for _ in choices], device=DEVICE)
        labels = padded([choice for _, choices in batch for choice in choices], -100)
        encoded, mask = self.model.encoder(input_ids=inputs, attention_mask=inputs != 0).last_hidden_state, inputs != 0
        if labels.shape[1] == 1:
            logits = self.decode(encoded, mask, torch.zeros_like(inputs[:, :1]))
            return logits[:, 0].float().log_softmax(-1)[owners, labels[:, 0]]
        logits = self.decode(encoded[owners], mask[owners], self.model.prepare_decoder_input_ids_from_labels(labels))
        return -token_losses(logits, labels).sum(1)

    def decode(self, encoded, mask, read):
        return self.model(
            encoder_outputs=(encoded,), attention_mask=mask, decoder_input_ids=read, use_cache=False
        ).logits

    @torch.inference_mode()
    def generate(self, starts, eos, decoding):
        model, outputs = self.tuned(), {}
        side = "right" if model.config.is_encoder_decoder else "left"
        beams, samples = decoding.get("beams", 1), decoding.get("num_samples", 1)
        options = {"num_beams": beams, "num_return_sequences": samples, "do_sample": "temperature" in decoding}
        options |= {"early_stopping": True} if decoding.get("beam_rule") == "early_stopping" else {}
        if options["do_sample"]:
            options |= {"temperature": decoding["temperature"], "top_p": decoding["top_p"], "top_k": 0}
        width = beams * samples
        for batch in by_length(set(starts), GENERATING_ROWS // width, GENERATING_TOKENS // width, 8):
            inputs = padded([context for context, _ in batch], -1, side)
            rows = model.generate(
                input_ids=inputs.clamp(min=0), attention_mask=inputs >= 0, eos_token_id=eos, pad_token_id=eos,
                max_new_tokens=max(limit for _, limit in batch), **options,
            )[:, 1 if side == "right" else inputs.shape[1] :]  # fmt: skip
            for start, own in zip(batch, in_groups(rows.tolist(), samples), strict=True):
                outputs[start] = [tuple(row[: min(start[1], [*row, eos].index(eos) + 1)]) for row in own]
        return [row for start in starts for row in outputs[start]]


class SharedCache:
    def __init__(self, model, contexts):
        self.model, self.cache = model, transformers.DynamicCache()
        self.shared = len(os.path.commonprefix([context[:-1] for context in contexts]))  # noqa: RUF071 (not paths)
        if self.shared:
            model.base_model(padded([next(iter(contexts))[: self.shared]]), past_key_values=self.cache)

    def score(self, batch):
        cache, owners = copy.deepcopy(self.cache), [n for n, (_, choices) in enumerate(batch) for _ in choices]
        cache.batch_repeat_interleave(len(batch))
        inputs = padded([context[self.shared :] for context, _ in batch], -1, "left")
        mask = torch.nn.functional.pad(inputs >= 0, (self.shared, 0), value=True)
        choices = [choice for _, own in batch for choice in own]
        labels = padded(choices, -1)
        scores = self.log_probabilities(self.read(inputs, mask, cache)[:, -1])[owners, labels[:, 0]]
        if longer := [number for number, choice in enumerate(choices) if choice[1:]]:
            rows, labels = torch.tensor(owners, device=DEVICE)[longer], labels[longer]
            cache.batch_select_indices(rows)
            is_real = labels[:, 1:] >= 0
            states = self.read(labels[:, :-1], torch.cat([mask[rows], is_real], 1), cache)
            each = self.log_probabilities(states[is_real]).gather(1, labels[:, 1:][is_real][:, None])[:, 0]
            scores[longer] += torch.zeros(is_real.shape, device=DEVICE).masked_scatter(is_real, each).sum(1)
        return scores

    def read(self, tokens, mask, cache):
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        return self.model.base_model(
            tokens.clamp(min=0), attention_mask=mask, position_ids=positions, past_key_values=cache
        ).last_hidden_state

    def log_probabilities(self, states):
        return self.model.get_output_embeddings()(states).float().log_softmax(-1)


class Compiled(Tuned):
    def tuned(self):
        torch._dynamo.config.recompile_limit = 64  # Past it, blocks would run uncompiled.
        if self.model is None:
            for stack in (super().tuned(packed=False).encoder, self.model.decoder):
                for block in stack.block:  # Blocks share their programs, so this compiles far sooner than the whole.
                    block.compile(dynamic=True)
        return self.model


class TZero(Tuned):
    """Eight rows at a time in their own order, with an encoder pass for each choice."""

    @torch.inference_mode()
    def score(self, requests):
        self.loaded(self.dtype)
        pairs = ([(context, [choice]) for context, own in rows for choice in own] for rows in in_groups(requests, 8))
        scores = (score for batch in pairs for score in self.score_batch(batch).tolist())
        return [[next(scores) for _ in choices] for _, choices in requests]
