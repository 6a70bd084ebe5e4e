from __future__ import annotations

import json
import textwrap
from dataclasses import asdict
from pathlib import Path

import click

from trustygen.cli import options
from trustygen.cli.run import Run, common
from trustygen.code_index import codes_of
from trustygen.compiler.plan.legacy.variables import describe_variables
from trustygen.compiler.spec.explain import find_key, keys_under
from trustygen.compiler.spec.schema import Key, flow, keys, schema_text
from trustygen.errors import InputError

_WIDTH = 100


def _complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [key.path for key in keys() if key.path.startswith(typed)]


@click.command("explain")
@click.argument("key", required=False, shell_complete=_complete)
@click.option(
    "--manifests",
    "tree",
    metavar="TREE",
    type=options.PATH,
    help="List the variables that a saltbase tree reads, and where each gets its value.",
)
@click.option("--schema", is_flag=True, help="Print the spec's JSON Schema, for an editor.")
@common()
def cli(run: Run, key: str | None, tree: Path | None, schema: bool) -> None:
    """Show a spec key's meaning, type and default, and the keys under it.

    KEY is dotted, as in pools.web.size or components.kube-proxy.cpurequest. Without it, the top level is listed.
    A finding's code, such as unknown-flag, gets its cause and cure.
    """
    if bool(key) + bool(tree) + schema > 1:
        raise click.UsageError("give only one of KEY, --manifests and --schema")
    if tree:
        _explain_tree(run, tree)
    elif schema:
        run.result["schema"] = json.loads(schema_text())
        run.say(schema_text().rstrip())
    else:
        _explain_key(run, key or "")


def _explain_key(run: Run, typed: str) -> None:
    try:
        key = find_key(typed) if typed else None
    except InputError:
        if _explain_code(run, typed):
            return
        raise
    children = keys_under(key.path if key else "")
    run.result.update(key=key and asdict(key), keys=[asdict(child) for child in children])
    if key:
        run.say(f"{key.path}\n{_wrapped(key.description, '  ')}\n")
        run.say(f"  type:     {key.kind}")
        if key.default or not children:
            run.say(f"  default:  {key.default or 'none'}")
        run.say(f"  example:  {flow(key.example)}")
    if children:
        run.say("\nKeys:" if key else "Keys of the spec. `trustygen explain KEY` says more about one.\n")
        run.say(_table(children, len(key.path) + 1 if key else 0))


def _explain_code(run: Run, typed: str) -> bool:
    # Collecting the codes loads every module, which a misspelt dotted key need not wait for.
    code = None if "." in typed else codes_of("trustygen").get(typed.strip().lower())
    if code:
        run.result["code"] = asdict(code)
        run.say(f"{code.name}\n{_wrapped(code.cause, '  cause:  ')}\n{_wrapped(code.cure, '  cure:   ')}")
    return code is not None


def _table(keys: list[Key], shared: int) -> str:
    width = max(len(key.path) for key in keys) - shared + 2
    return "\n".join(_wrapped(key.summary, f"  {key.path[shared:]:{width}}") for key in keys)


def _wrapped(text: str, lead: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False)


def _explain_tree(run: Run, tree: Path) -> None:
    variables = describe_variables(tree, run.cluster())
    run.result["variables"] = [asdict(variable) for variable in variables]
    width = max((len(variable.name) for variable in variables), default=0) + 2
    for variable in variables:
        run.say(_wrapped(variable.source or "not set", f"{variable.name:{width}}"))
        run.say(_wrapped(f"read by {', '.join(variable.files)}", " " * width))
