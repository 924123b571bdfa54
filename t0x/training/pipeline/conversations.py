"""A conversation as training examples, in which each answer follows the very tokens with which it would be asked."""

from collections.abc import Iterator

from t0x.tasks.conversations import Conversation
from t0x.tokens.encoding import Encoding
from t0x.tokens.vocabulary import Tokens
from t0x.training.pipeline.examples import Example


def conversation_examples(conversation: Conversation, encoding: Encoding) -> Iterator[Example]:
    """Answers share an example for as long as the tokens before each one go on from those of the one before.

    They do not where an encoder reads them, where a chat template rewrites earlier turns, or where some were dropped.
    """
    example: Example | None = None
    read: Tokens = ()  # The latest answer's context, and all of that answer but its end.
    for question, answer in conversation.answers(lambda question, answer: encoding.fits(question, [answer])):
        context, targets, _ = encoding.turn_pair(question, answer)
        goes_on = len(context) > len(read) and context[: len(read)] == read
        if example and goes_on and len(example.targets) + len(targets) <= encoding.shared_targets:
            example = example.followed_by(context[len(read) :], targets)
        else:
            yield from [example] if example else []
            example = Example(context, targets)
        read = context + targets[:-1]
    yield from [example] if example else []
