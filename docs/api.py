"""A MkDocs hook that fills the API page from the public names and their docstrings."""

import inspect

import forest_lens as fl


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "api.md":
        return markdown
    methods = {name: method for name, method in vars(fl.Lens).items() if name[0] != "_"}
    public = {name: getattr(fl, name) for name in fl.__all__ if name not in ("datasets", "results")}
    simulators = {
        f"datasets.{name}": function
        for name, function in inspect.getmembers(fl.datasets, inspect.isfunction)
        if function.__module__ == fl.datasets.__name__ and name[0] != "_"
    }
    results = [getattr(fl.results, name) for name in fl.results.__all__ if name != "Result"]
    parts = [markdown, "## Lens", _entry("fl.Lens", public.pop("Lens"))]
    parts += [_entry(f"lens.{name}", method, bound=True) for name, method in methods.items()]
    parts += ["## Data, estimators and functions"]
    parts += [_entry(f"fl.{name}", thing) for name, thing in (public | simulators).items()]
    parts += ["## Results"]
    parts += [
        f"### {c.__name__}\n\n{_docstring(c, members=True)}" for c in [fl.results.Result, *results]
    ]
    return "\n\n".join(parts)


def _entry(name, thing, bound=False):
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return f"### {name}\n\n{_docstring(thing, members=False)}"
    parameters = list(inspect.signature(thing).parameters.values())[bound:]
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    members = inspect.isclass(thing) and thing is not fl.Lens
    return f"### {name}\n\n```python\n{name}{bare}\n```\n\n{_docstring(thing, members)}"


def _docstring(thing, members):
    chosen = "filters: ['!^_', '!^(title|guide)$']" if members else "members: false"
    return f"::: {thing.__module__}.{thing.__name__}\n    options: {{heading_level: 4, {chosen}}}"
