"""Training with transformers on PyTorch, and with PEFT for an adapter."""

import itertools

import torch

from benchmarks.contestants import pytorch
from benchmarks.contestants.onednn import use_onednn
from benchmarks.contestants.pytorch import DEVICE, by_length, fuse_activations, padded
from t0x.runtime.allocator import keep_freed_memory

TRAINING_ROWS, TRAINING_TOKENS = {"cpu": (8, 2048), "cuda": (128, 4096)}[DEVICE]  # Twice that overflows 80 GB for XL.


class Tuned(pytorch.Tuned):
    """Batches sorted by length, fused kernels where PyTorch has them, and logits only where there is a label."""

    def __init__(self, name, dtype):
        keep_freed_memory()  # It speeds PyTorch up too.
        super().__init__(name, dtype)
        self.optimizer = None

    def prepare(self, macros):
        model = self.loaded(torch.float32).train()
        fuse_activations(model)
        if macros.get("adapter"):
            import peft

            peft.inject_adapter_in_model(peft.LoraConfig(r=8, lora_alpha=8), model)  # On queries and values.
        if (DEVICE, self.dtype) == ("cpu", torch.float32):  # Under autocast, the default matmuls are as fast.
            use_onednn(model, packed=False)
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        if macros.get("optimizer"):
            return torch.optim.AdamW(weights, lr=1e-4, fused=True)
        return torch.optim.Adafactor(weights, lr=1e-3)

    def train(self, examples, macros):
        """It updates as often as t0x does."""
        self.optimizer = self.optimizer or self.prepare(macros)
        pairs = [(*pair, is_wrong) for x in examples for is_wrong, pair in enumerate((x[:2], x[2:4])) if pair[1]]
        batches, steps = list(by_length(pairs, TRAINING_ROWS, TRAINING_TOKENS, 128)), macros["train_steps"]
        for start, end in itertools.pairwise(len(batches) * step // steps for step in range(steps + 1)):
            self.step(batches[start:end])
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return sum(len(inputs) + len(targets) for inputs, targets, _ in pairs)

    def step(self, batches):
        for inputs, targets, is_wrong in (zip(*batch, strict=True) for batch in batches):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
                logits = self.model.lm_head(self.states(inputs, targets))
            labels = torch.tensor([*itertools.chain(*targets)], device=DEVICE)
            losses = torch.nn.functional.cross_entropy(logits.float(), labels, reduction="none")
            wrong = torch.tensor(
                [bool(x) for x, own in zip(is_wrong, targets, strict=True) for _ in own], device=DEVICE
            )
            torch.where(wrong, -3 * torch.log(1.01 - torch.exp(-losses)), losses).sum().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def states(self, inputs, targets):
        """The last hidden state at which each target token is predicted."""
        model = self.model
        if not model.config.is_encoder_decoder:  # Padding on the right needs no mask.
            read = padded([(*context, *own[:-1]) for context, own in zip(inputs, targets, strict=True)])
            hidden = model.base_model(input_ids=read, use_cache=False).last_hidden_state
            marks = [[0] * (len(context) - 1) + [1] * len(own) for context, own in zip(inputs, targets, strict=True)]
            return hidden[padded(marks) > 0]
        inputs, labels = padded(inputs), padded(targets, -100)
        encoded = model.encoder(input_ids=inputs, attention_mask=inputs != 0).last_hidden_state
        hidden = model.decoder(
            input_ids=model.prepare_decoder_input_ids_from_labels(labels), encoder_hidden_states=encoded,
            encoder_attention_mask=inputs != 0, use_cache=False,
        ).last_hidden_state  # fmt: skip
        return hidden[labels >= 0]


class Compiled(Tuned):
    def prepare(self, macros):
        optimizer = super().prepare(macros)
        torch._dynamo.config.recompile_limit = 64  # Past it, blocks would run uncompiled.
        for module in self.model.modules():
            if type(module).__name__.endswith(("Block", "DecoderLayer", "NeoXLayer")):
                module.compile(dynamic=True)
        return optimizer
