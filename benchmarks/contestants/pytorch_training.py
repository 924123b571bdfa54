"""Training with transformers on PyTorch."""

import torch
import transformers

from benchmarks.contestants import pytorch
from benchmarks.contestants.pytorch import DEVICE, by_length, in_groups, padded, token_losses

TRAINING_ROWS, TRAINING_TOKENS = {"cpu": (8, 2048), "cuda": (128, 4096)}[DEVICE]  # Twice that overflows 80 GB for XL.
BATCHES_PER_UPDATE = {"cpu": 4, "cuda": 56}[DEVICE]  # About as many tokens as in a step of t0x's.


class Tuned(pytorch.Tuned):
    optimizer = None

    def train(self, examples, macros):
        model = self.loaded(torch.float32).train()
        self.optimizer = self.optimizer or transformers.Adafactor(model.parameters(), lr=1e-3, relative_step=False)
        pairs = [(*pair, is_wrong) for x in examples for is_wrong, pair in enumerate((x[:2], x[2:4])) if pair[1]]
        for group in in_groups(list(by_length(pairs, TRAINING_ROWS, TRAINING_TOKENS, 128)), BATCHES_PER_UPDATE):
            for inputs, targets, is_wrong in (zip(*batch, strict=True) for batch in group):
                inputs, labels = padded(inputs), padded(targets, -100)
                read = model.prepare_decoder_input_ids_from_labels(labels)
                with torch.autocast(DEVICE, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
                    output = model(
                        input_ids=inputs, attention_mask=inputs != 0, decoder_input_ids=read, use_cache=False
                    )
                losses = token_losses(output.logits, labels)
                unlikely = -3 * torch.log(1.01 - torch.exp(-losses)) * (labels >= 0)
                torch.where(torch.tensor(is_wrong, device=DEVICE)[:, None] > 0, unlikely, losses).sum().backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return sum(len(inputs) + len(targets) for inputs, targets, _ in pairs)
