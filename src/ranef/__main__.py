"""The `ranef` command's entry point."""

import gc


def main() -> None:
    # Imports make most of a run's objects, and all of them last. Looking for cycles among them
    # would cost a tenth of a second, on the way in and again on the way out.
    gc.set_threshold(1_000_000)
    try:
        from ranef.cli import app

        app(prog_name="ranef")
    except KeyboardInterrupt:  # before typer could catch it
        raise SystemExit(130) from None
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
