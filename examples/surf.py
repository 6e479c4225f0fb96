"""Split maps and pair maps of iris and of Harbron's two simulations."""

from pathlib import Path

from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import forest_lens as fl

output = Path("output")
output.mkdir(exist_ok=True)

iris = load_iris(as_frame=True)
cases = {
    "iris": (RandomForestClassifier, iris.data, iris.target_names[iris.target]),
    "additive": (RandomForestRegressor, *fl.datasets.additive()),
    "logistic": (RandomForestClassifier, *fl.datasets.additive(response="logistic")),
    "outlier": (RandomForestRegressor, *fl.datasets.with_outlier()),
}
for name, (forest, X, y) in cases.items():
    lens = fl.Lens(forest(200, max_features=2, random_state=0).fit(X, y), train=(X, y))
    maps = lens.split_map()
    print(name, maps.summary(), sep="\n", end="\n\n")
    maps.plot(by_class=name == "iris")[0].figure.savefig(output / f"{name}_maps.png")
    lens.pair_grid(top=3).plot()[0, 0].figure.savefig(output / f"{name}_pairs.png")
print("The pictures are in", output.resolve())
