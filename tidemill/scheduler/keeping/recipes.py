"""The call of a task that has ended, and that only the journal still has."""

from tidemill.model.keys import Key
from tidemill.protocol.connections.debugging import Recipe
from tidemill.scheduler.core.recipes import check_is_a_function, refusal
from tidemill.scheduler.keeping import schema
from tidemill.scheduler.keeping.kept import KeptTasks


def journalled_recipe(kept: KeptTasks, key: Key) -> Recipe | None:
    for row in kept.rows_with([key]):
        function, options, parts = kept.batches.load(row.batch)
        if function is None or not row.payload:
            break
        check_is_a_function(key, options)
        cells = {each.number: each.key for each in kept.rows_of(row.input_numbers)}
        inputs = [cells.get(number) for number in row.input_numbers]
        if None in inputs:
            raise refusal(key, "a later task has taken the key of one of its inputs")
        keys = [(schema.from_cell(cell),) for cell in inputs]
        return Recipe(key, function.pickled, row.payload, keys, parts)
    return None
