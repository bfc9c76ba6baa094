import os
import weakref

import numpy as np
import pytest

from opdock_array._memo import _CAPACITY, memoized


def test_equal_lists_share_a_table_and_a_change_to_any_item_is_seen():
    table_of, values = memoized(np.array), list(range(100))
    assert table_of(values) is table_of(values.copy())
    for place in range(100):
        values[place] = -1
        assert table_of(values).tolist() == values


def test_the_table_that_was_used_least_recently_is_freed():
    table_of = memoized(np.array)
    tables = [weakref.ref(table_of([number])) for number in range(_CAPACITY)]
    table_of([0])
    table_of([-1])
    assert [number for number, table in enumerate(tables) if table() is None] == [1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_can_use_the_tables_wherever_its_parent_was_forked(run_python):
    program = """
        import os, signal, sys
        from opdock_array._memo import memoized

        total, statuses = memoized(sum), set()

        def fork_at_each_line(frame, event, argument):
            if os.fork() == 0:
                signal.alarm(5)
                os._exit(total([1, 2]))
            statuses.add(os.waitstatus_to_exitcode(os.wait()[1]))
            return fork_at_each_line if frame.f_code is total.__code__ else None

        sys.settrace(fork_at_each_line)
        total([1, 2])
        sys.settrace(None)
        print(statuses)
    """
    assert run_python(program, PYTHONWARNINGS="ignore::DeprecationWarning") == "{3}\n"
