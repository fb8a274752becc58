import importlib
import pkgutil
from collections import Counter

import pytest

from tidemill.model.errors import ProtocolError
from tidemill.protocol import connections
from tidemill.protocol.connections.control import TO_WORKER, RequestDone
from tidemill.protocol.connections.node import StopWorker
from tidemill.protocol.connections.questions import Question
from tidemill.protocol.connections.slot import TO_SLOT, GrantRun, Skipped
from tidemill.protocol.messages import Fetched, FetchProblem, Grant, Share
from tidemill.protocol.vocabulary import Message, Vocabulary
from tidemill.protocol.wire.framing import FrameDecoder, encode_frame, new_packer


def over_the_wire(message):
    (raw,) = FrameDecoder().feed(encode_frame(new_packer(), [message]))
    return raw


def test_a_message_arrives_with_its_named_tuples():
    grant = Grant(2, 0, 0.0, (Share("host\udcff", 1, 4, (0, 1), ((),)),))
    message = TO_SLOT.parse(over_the_wire(GrantRun(7, grant=grant)))
    assert type(message) is GrantRun
    assert (message.run, message.grant) == (7, grant)
    assert message.grant.shares[0].cores == (0, 1)


def test_an_optional_named_tuple_may_be_there_or_not():
    failed, done = (
        RequestDone(1, Fetched(each)) for each in (FetchProblem("a", True, "full"), None)
    )
    assert TO_WORKER.parse(over_the_wire(failed)).fetched.problem.detail == "full"
    assert TO_WORKER.parse(over_the_wire(done)).fetched.problem is None


def test_a_message_from_this_process_is_not_copied():
    message = GrantRun(7, Grant(1, 0, 0.0, []))
    assert TO_SLOT.parse(message) is message


@pytest.mark.parametrize(
    ("raw", "complaint"),
    [
        (("Dance", 1), "unknown message.*Dance"),
        (StopWorker("w"), "unknown message.*StopWorker"),  # It belongs to another connection.
        ((), "unknown message"),
        (5, "unknown message: 5"),
        (({},), "unknown message"),
        ({"ForgetFunction": 1}, "unknown message"),
        (("ForgetFunction",), "malformed ForgetFunction, which takes function_id"),
        (("ForgetFunction", 1, 2), "malformed ForgetFunction"),
        (("ForgetFunction", "one"), "malformed ForgetFunction.*one"),
        (("GrantRun", 1, (1, 0)), "malformed GrantRun"),
        (("GrantRun", 1, (1, 0, 0.0, (5,))), "malformed GrantRun"),
    ],
)
def test_anything_else_is_an_error_that_names_it(raw, complaint):
    with pytest.raises(ProtocolError, match=f"The scheduler sent an? {complaint}"):
        TO_SLOT.parse(raw)


@pytest.mark.parametrize(("fields", "named"), [((1,), {}), ((1, 2, 3), {}), ((1,), {"epoch": 2})])
def test_a_message_is_built_with_exactly_its_fields(fields, named):
    with pytest.raises(TypeError, match="Skipped takes epoch, run"):
        Skipped(*fields, **named)


def test_each_verb_has_one_class_and_each_class_a_vocabulary():
    modules = [
        importlib.import_module(f"{connections.__name__}.{each.name}")
        for each in pkgutil.iter_modules(connections.__path__)
    ]
    values = [value for module in modules for value in vars(module).values()]
    defined = {each for each in values if isinstance(each, type) and issubclass(each, Message)}
    spoken = {cls for each in values if type(each) is Vocabulary for cls in each.classes.values()}
    assert defined - spoken == {Message, Question}
    assert max(Counter(cls.__name__ for cls in defined).values()) == 1
