"""Fixed conversation parameters, to test rules apart from accuracy."""

from dataclasses import replace


def replace_conversation(model, **changes):
    conversation = replace(model.parameters.conversation, **changes)
    return replace(model, parameters=replace(model.parameters, conversation=conversation))
