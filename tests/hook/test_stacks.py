"""Samples of a running thread name its lines."""

import threading
import time

from proflaunch.hook.watch.stacks import Stacks

SEARCH = """
def search(done):
    while not done:
        for number in range(100_000):
            if number == -1:
                print(number)
"""


def test_a_loop_that_ends_in_a_condition_has_its_own_lines():
    names, done, stacks = {}, [], Stacks()
    exec(compile(SEARCH, "search.py", "exec"), names)
    thread = threading.Thread(target=names["search"], args=(done,))
    thread.start()
    try:
        time.sleep(0.01)
        places = [time.sleep(0.001) or stacks.sample(thread.ident, is_in_backward=False) for _ in range(20)]
    finally:
        done.append(True)
        thread.join()

    lines = {frame.line for place in places for frame in stacks.places[place].frames if frame.file == "search.py"}
    assert lines
    assert lines <= {2, 3, 4, 5, 6}
