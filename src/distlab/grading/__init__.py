"""The engine behind `distlab.check`. It holds no exercise.

A check runs the answer on real ranks with fresh random inputs (`observe`), and then compares what
the ranks saw with a one-process reference (`judge`). It judges behaviour, never source text.
"""
