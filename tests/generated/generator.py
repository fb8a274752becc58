"""Writes the script of a seed. What it prints must not depend on where or when its tasks run."""

import itertools
import random
import textwrap
from pathlib import Path

# The values of a family are easily taken for one another.
FAMILIES = [
    ["1", "1.0", "True", "1 + RUN"],
    ["0.0", "-0.0", "NAN", "[NAN, NAN]"],
    ["{'a': 1, 'b': 2}", "{'b': 2, 'a': 1}", "{'a', 'b'}", "('a', 'b')", "['a', 'b']"],
    ["tree(0)", "tree(1)", "tree(RUN)"],
    ["ring(1)", "ring(2)", "ring(3)"],
    ["pair(list, True)", "pair(list, False)", "pair(dict, RUN)"],
    [f"pair(lambda: np.zeros(5000), {is_shared})" for is_shared in (True, False)],
    ["bytes(40_000)", "bytes(40_001)", "'\\0' * 40_000", "bytes(300_000 + RUN)"],
    [f"np.arange(6000).reshape(60, 100){view}" for view in ("", ".T", "[::2]", ".view('f8')")],
    ["np.array([NAN, 0.0])", "np.array([NAN, -0.0])", "np.zeros((0, 2))", "np.zeros((2, 0))"],
    ["Point(1, 2)", "Point(2, 1)", "Point(Point(1), bytes(50_000))"],
]
FUNCTIONS = ["same", "padded", "slowly", "spoil", "offset", "remembering", "later", "together"]
# A task that waits for others must not hold what they need.
NEEDS_OF_WAITERS = ["{'cores': 2}", "{'walltime': 600}"]
NEEDS = [*NEEDS_OF_WAITERS, "{'gpus': 1}", "{'gpus': 0.5}", "{'cores': 2, 'gpus': 1}"]
STEPS = {
    "call": 6,
    "combine": 3,
    "twins": 3,
    "mutate_argument": 1,
    "closure": 2,
    "future_in_closure": 2,
    "change_class": 3,
    "change_global": 1,
    "nest": 2,
    "delegate": 2,
    "fail": 2,
    "reuse_key": 2,
    "scatter": 1,
    "map": 1,
    "draw": 1,
    "cancel": 2,
    "drop": 2,
    "look": 3,
    "pause": 1,
    "kill": 2,
    "restart": 0.5,
}


class Program:
    def __init__(self, seed):
        self._chance = chance = random.Random(seed)
        workers, threads = chance.choice([(2, 1), (2, 1), (1, 3), (2, 2)])
        self._nodes = nodes = chance.choice([0, 0, 0, 1, 2])
        self.is_resumed = chance.random() < 0.3
        self._clients = chance.choice(["a", "aab"])
        self._numbers, self._futures, self._lines = itertools.count(), [], []
        # Each program leaves some steps out, so that one fault does not hide all the others.
        steps = [step for step in STEPS if step == "call" or chance.random() < 0.7]
        for step in chance.choices(
            steps, [STEPS[each] for each in steps], k=chance.randint(15, 40)
        ):
            getattr(self, step)()
        self._show(self._futures)
        layout = f"{workers=}, {threads=}, {nodes=}, records={self.is_resumed}"
        body = textwrap.indent("\n".join(["a, b = stage.clients", *self._lines]), " " * 4)
        self.main = (
            f'def main(stage):\n{body}\n\n\nif __name__ == "__main__":\n'
            f"    with Stage({layout}) as stage:\n        main(stage)\n"
        )

    @property
    def source(self):
        return f"{Path(__file__).with_name('prelude.py').read_text()}\n\n{self.main}"

    def call(self):
        self._submit(self._pick(FUNCTIONS), self._input())

    def combine(self):
        inputs = [self._input() for _ in range(self._chance.randint(2, 3))]
        if self._futures:
            inputs.append(self._pick(["[{}, 1]", "{{'in': {}}}"]).format(self._pick(self._futures)))
        self._submit("apart", *inputs)

    def twins(self):
        function, client = self._pick(["together", "same", "padded"]), self._client()
        for value in self._chance.sample(self._pick(FAMILIES), 2):
            self._submit(function, value, client=client)

    def mutate_argument(self):
        self._lines.append(f"box = [{self._value()}]")
        self._submit("together", "box", "named=box")
        self._submit("together", "box", "named=list(box)")
        self._lines.append("box.append(RUN)")
        self._submit("together", "box", "named=box")

    def closure(self):
        self._lines += [f"box = [{self._value()}]", "function = closing_over(box)"]
        value = self._input()
        self._submit("function", value)
        self._lines.append("box.append(RUN)")
        self._submit("function", value)
        self._submit("function", self._input())

    def future_in_closure(self):
        if self._futures:
            function = f"closing_over({self._pick(self._futures)})"
            self._submit(function, self._input(), needs=NEEDS_OF_WAITERS)

    def change_class(self):
        value = self._input()
        for _ in range(2):
            model = self._pick(["Model", "Refined"])
            self._lines.append(f"Model.scale = {self._pick(['1', '2', '3', '2 + RUN'])}")
            way = self._pick(
                [f"{model}(1).predict", f"{model}.count", f"Model.predict, {model}(2)"]
            )
            self._submit(way, value)

    def change_global(self):
        self._lines.append(f"SETTINGS['offset'] = {self._pick(['1', '2', 'RUN'])}")
        self._submit("offset", self._input())

    def nest(self):
        self._submit("nested", self._pick("112"), self._input(), needs=NEEDS_OF_WAITERS)

    def delegate(self):
        self._submit("delegating", self._input(), needs=NEEDS_OF_WAITERS)

    def fail(self):
        failed = [self._submit("failing", self._pick("0123"), self._input(), is_input=False)]
        failed.append(self._submit("apart", failed[0], self._input(), is_input=False))
        self._show(failed)

    def reuse_key(self):
        client = self._client()
        for _ in range(self._chance.randint(1, 2)):
            call = f"{self._pick(['same', 'slowly', 'padded'])}, {self._input()}"
            self._lines.append(f"named = {client}.submit({call}, key='name-of-{client}')")
            dependent = self._submit("apart", "named", client=client)
            if self._chance.random() < 0.5:
                self._show([dependent])
            self._lines.append("del named")

    def scatter(self):
        self._futures.append(name := self._name())
        self._lines.append(f"({name},) = {self._client()}.scatter([{self._value()}])")

    def map(self):
        client, inputs = self._client(), ", ".join(self._input() for _ in range(4))
        call = f"{client}.map({self._pick(FUNCTIONS)}, [{inputs}]{self._options(NEEDS)})"
        self._print(self._pick([f"apart(*{client}.gather({call}))", f"finished({call})"]))

    def draw(self):
        client, options = self._client(), f"pure=False, resources={self._pick(['{}', *NEEDS])}"
        for function in ("draw", "hashed"):
            self._print(f"distinct({client}.gather({client}.map({function}, range(4), {options})))")

    def cancel(self):
        name, client, value = self._name(), self._client(), self._input()
        call = f"{client}.submit(held, gate, {value}{self._options(NEEDS)})"
        self._lines += [
            f"with closed_gate('gate-{name}') as gate:",
            f"    {name} = {call}",
            f"    stage.pause({self._pick([0, 0.01, 0.1])})",
            f"    {name}.cancel()",
        ]
        self._print(f"{name}.cancelled()")
        if self._chance.random() < 0.6:
            self._lines.append(f"{name} = {call}")
            self._futures.append(name)

    def drop(self):
        for name in self._some():
            self._futures.remove(name)
            self._lines.append(f"del {name}")

    def look(self):
        self._show(self._some())

    def pause(self):
        self._lines.append(f"stage.pause({self._pick([0.01, 0.05, 0.3])})")

    def kill(self):
        victim = self._pick(["worker", "node"] if self._nodes else ["worker"])
        self._lines.append(f"stage.kill_{victim}({self._chance.randrange(4)})")

    def restart(self):
        self.look()
        self._lines.append(f"stage.restart({self._pick('01')})")
        self._lines += [f"del {name}" for name in self._futures]
        self._futures = []

    def _submit(self, function, *arguments, client=None, needs=NEEDS, is_input=True):
        name, words = self._name(), ", ".join([function, *arguments])
        self._lines.append(
            f"{name} = {client or self._client()}.submit({words}{self._options(needs)})"
        )
        self._futures += [name] * is_input
        return name

    def _options(self, needs):
        memory = f"{{'memory': {self._chance.randrange(10**6, 10**7)}}}"
        options = {"pure": "False", "priority": self._pick([-1, 1])}
        options = {name: value for name, value in options.items() if self._chance.random() < 0.1}
        if self._chance.random() < 0.25:
            options["resources"] = self._pick([*needs, memory])
        return "".join(f", {name}={value}" for name, value in options.items())

    def _show(self, names):
        for name in names:
            self._print(f"{name}.result()")

    def _print(self, expression):
        label = expression if len(expression) < 20 else self._name()
        self._lines.append(f"show({label!r}, lambda: {expression})")

    def _input(self):
        is_future = self._futures and self._chance.random() < 0.6
        return self._pick(self._futures[-8:]) if is_future else self._value()

    def _value(self):
        return self._pick(self._pick(FAMILIES))

    def _some(self):
        return self._chance.sample(self._futures, min(len(self._futures), 2))

    def _client(self):
        return self._pick(self._clients)

    def _name(self):
        return f"v{next(self._numbers)}"

    def _pick(self, choices):
        return self._chance.choice(choices)
