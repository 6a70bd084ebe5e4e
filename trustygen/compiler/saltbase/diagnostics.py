"""The codes of findings about saltbase trees and templates."""

from trustygen.findings import Code

BAD_TREE = Code(
    "bad-tree",
    cause="A manifest tree, or a state, top or pillar file in it, cannot be read as Salt would read it.",
    cure="Name a folder with top.sls, a saltbase folder, a Kubernetes checkout or a salt tarball; or mend the line.",
)
MISSING_SOURCE = Code(
    "missing-source",
    cause="A state or template names a file that the tree lacks.",
    cure="Add the file, or turn off the pillar switch that selects the state.",
)
OUTSIDE_TREE = Code(
    "outside-tree",
    cause="A path or a symbolic link leads out of the manifest tree.",
    cure="Copy the file into the tree.",
)
UNSUPPORTED_SALT = Code(
    "unsupported-salt-feature",
    cause="The tree uses a part of Salt that trustygen does not have, where it could change a manifest.",
    cure="Write it with file.managed or file.recurse, plain Jinja, the pillar and the grains.",
)
TEMPLATE_ERROR = Code(
    "template-error",
    cause="A template is not valid Jinja, or an expression in it fails.",
    cure="Mend the line. Text between {% raw %} and {% endraw %} is left as it is.",
)
UNSET_VARIABLE = Code(
    "unset-variable",
    cause="A template reads a variable that nothing sets.",
    cure="Set it where the hint says, or give it a default in the template.",
)
UNSAFE_TEMPLATE = Code(
    "unsafe-template",
    cause="A template reaches into Python, or asks for something that would differ between two builds.",
    cure="Use only the variables, and the usual filters and methods of text, lists and mappings.",
)
RUNAWAY_TEMPLATE = Code(
    "runaway-template",
    cause="A template is past a limit of size, nesting, steps or time.",
    cure="Look for a loop or a macro that does not end, or a value that keeps growing.",
)
