"""The `trustygen` process. What is set here would be rude in a library, or in a test's process."""

import gc

# Most of what a command allocates is modules, which are never garbage. A build ends before it reaches this count.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def run() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from trustygen.cli.main import main

    try:
        main()
    finally:
        gc.freeze()  # or Python would search every object for cycles, several times, on its way out


if __name__ == "__main__":
    run()
