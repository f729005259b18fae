"""Builds, serialises and sorts many small objects."""

import json


def orders(count: int) -> list[dict[str, object]]:
    return [
        {"id": n, "note": "x" * (n % 90), "lines": [(f"item-{n * k}", k) for k in range(n % 7)]}
        for n in range(count)
    ]


def main() -> None:
    total = 0
    for _ in range(3):
        text = json.dumps(orders(40_000))
        total += len(sorted(json.loads(text), key=str))
    print(total)


main()
