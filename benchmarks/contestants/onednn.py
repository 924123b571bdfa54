"""PyTorch's fastest CPU matmuls. In float32 it defaults to MKL's, which run at half speed on AMD's AVX-512."""

import torch
import transformers


def _linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _keep_operands(ctx, inputs, output):
    ctx.save_for_backward(*inputs[:2])


def _gradients(ctx, cotangent):
    (x, weight), flat = ctx.saved_tensors, cotangent.flatten(0, -2)
    makers = (
        lambda: linear(cotangent, weight.T),
        lambda: linear(flat.T, x.flatten(0, -2).T),
        lambda: flat.sum(0),
    )
    return tuple(make() if needed else None for make, needed in zip(makers, ctx.needs_input_grad, strict=False))


# As an operator of its own, it has a gradient and torch.compile accepts it.
linear = torch.library.custom_op("benchmarks::linear", _linear, mutates_args=())
linear.register_fake(lambda x, weight, bias=None: x.new_empty((*x.shape[:-1], len(weight))))
linear.register_autograd(_gradients, setup_context=_keep_operands)


class Linear(torch.nn.Module):
    """If `packed`, the weight is laid out ahead, which speeds up small batches and serves only eager inference."""

    def __init__(self, weight, bias, packed):
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous()) if packed else weight
        self.bias, self.multiply = bias, _linear if packed else linear

    def forward(self, x):
        return self.multiply(x, self.weight, self.bias)


def use_onednn(model, packed):
    for module in [module for module in model.modules() if list(module.children())]:
        for name, child in list(module.named_children()):
            if isinstance(child, torch.nn.Linear):
                setattr(module, name, Linear(child.weight, child.bias, packed))
            elif isinstance(child, transformers.Conv1D) and packed:
                setattr(module, name, Linear(child.weight.T, child.bias, packed))
