"""Python's text is parsed on several threads, by us and by others."""

import ast
import gc

from runtime.syntax import parse_python


def test_a_parse_that_another_interrupts_gives_its_tree():
    others = ["inner = 1"]

    def parse_another(phase, details):
        if others:
            ast.parse(others.pop())

    text = "rows = [[1, [2, 3]], {4: 5}]\n" * 2000
    gc.collect()
    gc.callbacks.append(parse_another)
    try:
        tree = parse_python(text)
    finally:
        gc.callbacks.remove(parse_another)
    assert len(tree.body) == 2000
