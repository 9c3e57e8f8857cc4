"""Play a pipeline's schedule on paper: when does each stage get to do each pass?"""

from collections.abc import Sequence

#: A pass's name, such as "F0" or "B3", with its start and its end.
Span = tuple[str, float, float]
#: Backward computes the gradients of both weights and inputs, so it costs about two forwards.
COST = {"F": 1, "B": 2}


def play(orders: Sequence[Sequence[str]]) -> list[list[Span]]:
    """Time each stage's passes, with sends that never block. A stuck stage ends early."""
    spans: list[list[Span]] = [[] for _ in orders]
    ended: dict[tuple[int, str], float] = {}
    while True:
        before = sum(map(len, spans))
        for stage, (order, done) in enumerate(zip(orders, spans, strict=True)):
            for name in order[len(done) :]:
                needs = [(stage - 1, name)] if stage > 0 else []
                if name[0] == "B":
                    needs = [(stage, f"F{name[1:]}")]
                    needs += [(stage + 1, name)] if stage + 1 < len(orders) else []
                if not all(need in ended for need in needs):
                    break
                start = max([done[-1][2] if done else 0, *(ended[need] for need in needs)])
                ended[stage, name] = start + COST[name[0]]
                done.append((name, start, ended[stage, name]))
        if sum(map(len, spans)) == before:
            return spans


def most_in_flight(order: Sequence[str]) -> int:
    """Return the most micro-batches that are ever between forward and backward."""
    kinds = [name[0] for name in order]
    return max(2 * kinds[:end].count("F") - end for end in range(len(kinds) + 1))


def bubble(spans: Sequence[Sequence[Span]]) -> float:
    """Return the share of the stages' time in which they are idle."""
    every = [span for stage in spans for span in stage]
    lasted = max(end for _, _, end in every) - min(start for _, start, _ in every)
    return 1 - sum(end - start for _, start, end in every) / (lasted * len(spans))
