"""A MkDocs hook that fills the API page from the public names and their docstrings."""

import inspect
import sys
import typing

import forest_lens as fl
from forest_lens.core.result import Result
from forest_lens.report.document import Report


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "api.md":
        return markdown
    methods = {name: method for name, method in vars(fl.Lens).items() if name[0] != "_"}
    public = {name: getattr(fl, name) for name in fl.__all__ if name != "datasets"}
    simulators = {
        f"datasets.{name}": function
        for name, function in inspect.getmembers(fl.datasets, inspect.isfunction)
        if function.__module__ == fl.datasets.__name__ and name[0] != "_"
    }
    calls = [call for call in (*methods.values(), *public.values()) if inspect.isfunction(call)]
    returned = dict.fromkeys(typing.get_type_hints(call)["return"] for call in calls)
    results = [c for c in returned if inspect.isclass(c) and issubclass(c, Result | Report)]
    parts = [markdown, "## Lens", _entry("fl.Lens", public.pop("Lens"))]
    parts += [_entry(f"lens.{name}", method, bound=True) for name, method in methods.items()]
    parts += ["## Data, estimators and functions"]
    parts += [_entry(f"fl.{name}", thing) for name, thing in (public | simulators).items()]
    parts += ["## Results"]
    parts += [f"### {c.__name__}\n\n{_docstring(c, members=True)}" for c in [Result, *results]]
    return "\n\n".join(parts)


def _entry(name, thing, bound=False):
    parameters = list(inspect.signature(thing).parameters.values())[bound:]
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    members = inspect.isclass(thing) and thing is not fl.Lens
    return f"### {name}\n\n```python\n{name}{bare}\n```\n\n{_docstring(thing, members)}"


def _docstring(thing, members):
    # Estimators pickle under the package's name, so look for the module that defines them.
    module = next(
        name
        for name in (thing.__module__, f"forest_lens.{fl._HOMES.get(thing.__name__)}")
        if thing.__name__ in vars(sys.modules[name])
    )
    chosen = "filters: ['!^_', '!^(title|guide)$']" if members else "members: false"
    return f"::: {module}.{thing.__name__}\n    options: {{heading_level: 4, {chosen}}}"
