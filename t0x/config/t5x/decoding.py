"""`predict_batch_with_aux`, `beam_search` and `temperature_sample`."""

from typing import Any

from t0x.config.t5x.bindings import Call

PARAMETERS = ("decode_fn", "default_decoder_params")

_LEAST_TEMPERATURE = 1e-4  # At this and below, T5X takes the likeliest token.
_GREEDY = {
    "beams": 1, "beam_rule": "transformers", "length_penalty": None, "temperature": None, "top_k": None, "top_p": None,
    "num_samples": 1, "sort_samples": None, "max_tokens": None,
}  # fmt: skip


def decoding_settings(model: Call) -> dict[str, Any]:
    predict = Call(model.bindings, "models.EncoderDecoderModel.predict_batch_with_aux", model.scope)
    predict.only("prompt_with_targets", False)
    predict.only("decoder_params", None, {}, why="Bind each on the function that `decode_fn` names instead.")
    defaults = model.part("default_decoder_params", "models.DecoderParams", default="models.DecoderParams")
    count = predict.get("num_decodes", int | None, None) or defaults.get("num_decodes", int, 1)
    returns_all = predict.get("return_all_decodes", bool | None, None)
    returns_all = defaults.get("return_all_decodes", bool, False) if returns_all is None else returns_all
    defaults.pass_over("num_decodes", "return_all_decodes")
    decode = model.part(
        "decode_fn", "decoding.beam_search", "decoding.temperature_sample", default="decoding.beam_search"
    )
    decode.pass_over("num_decodes", "eos_id", "cache_offset", "decode_rng")  # The model passes its own.
    if decode.name == "decoding.beam_search":
        own = _beam_search(decode, count) | {"num_samples": count if returns_all else 1}
    else:
        own = _sampling(decode, count)
        if returns_all and own.get("num_samples", 1) != count:
            predict.refuse("return_all_decodes", "decoding is greedy here, so all the texts would be the same.")
    return _GREEDY | own | {"return_all_decodes": returns_all}


def _beam_search(call: Call, beams: int) -> dict[str, Any]:
    call.only("max_decode_step", -1, 0, why="Use max_decode_len.")
    call.only("min_log_prob", -1e7)
    return {
        "beams": beams,
        "beam_rule": "t5x",
        "length_penalty": call.get("alpha", int | float | None, None),  # The rule has T5X's default.
        "max_tokens": call.get("max_decode_len", int | None, None),
    }


def _sampling(call: Call, samples: int) -> dict[str, Any]:
    for callback in ("state_callback_fn", "logit_callback_fn"):
        call.only(callback, None)
    temperature, top_k = call.get("temperature", int | float, 1.0), call.get("topk", int, 1)
    if (top_p := call.get("topp", int | float, 0.0)) and top_k:
        call.refuse("topp", f"T5X takes topp or topk, and topk is {top_k}. Set that to 0.")
    limit = call.get("max_decode_steps", int | None, None)
    own = {"max_tokens": limit and min(limit, call.get("max_decode_steps_hard_limit", int | None, None) or limit)}
    call.pass_over("max_decode_steps_hard_limit", "rescale_log_probs")
    if top_k == 1 or temperature <= _LEAST_TEMPERATURE:
        return own
    if samples > 1:  # T5X gives the likeliest of them.
        order = "sampled" if call.get("rescale_log_probs", bool, True) else "model"
        own |= {"num_samples": samples, "sort_samples": order}
    return own | {"temperature": temperature, "top_k": top_k or None, "top_p": top_p or None}
