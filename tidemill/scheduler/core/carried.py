"""Futures that travel as futures, inside a task's call or its value. No I/O.

Their tasks are kept while it has that call or value, but it does not wait for them.
"""

from collections import Counter

from tidemill.scheduler.core.entities import ClientState, Task


class Carried:
    def __init__(self) -> None:
        self.holder = ClientState()  # Wants them all.
        self.in_calls: dict[Task, list[Task]] = {}
        self.in_values: dict[Task, list[Task]] = {}
        self.carriers = Counter[Task]()

    def replace(self, carrier: Task, tasks: list[Task], *, in_value: bool) -> list[Task]:
        """Returns the tasks that nothing carries any more."""
        table = self.in_values if in_value else self.in_calls
        earlier, dropped = table.pop(carrier, ()), []
        if tasks:
            table[carrier] = tasks
            self.carriers.update(tasks)
        for task in earlier:
            self.carriers[task] -= 1
            if not self.carriers[task]:
                del self.carriers[task]
                dropped.append(task)
        return dropped
