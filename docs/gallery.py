"""Draw the pictures of plots.md: python docs/gallery.py [FOLDER]."""

import io
import sys
from pathlib import Path

from PIL import Image

import ranef
from ranef.datasets import load


def pictures():
    sleep, learning, rossi = load("sleepstudy"), load("learning"), load("rossi")
    linear = ranef.fit("Reaction ~ Days + (Days | Subject)", sleep)
    words = {"Reaction": "Reaction time (ms)", "Days": "Days of short sleep"}
    for kind in ("groups", "effects", "pooling", "residuals", "qq"):
        yield kind, linear.plot(kind, labels=words)
    yield "densities", linear.plot("densities", at={"Days": 9}, levels=[308, 309, 330, 335, 337])

    simple, rich = (
        ranef.sample(f"correct ~ trial + ({term} | learner)", learning, "binomial", seed=1)
        for term in ("1", "trial")
    )
    for kind in ("curves", "diagram", "prior_check", "predictive_check", "ranks"):
        yield kind, rich.plot(kind)
    yield "trace", rich.plot("trace", parameters=["trial", "sd(learner: trial)"])
    yield "comparison", simple.plot("comparison", against=[rich])

    trial = ranef.fit(
        "score ~ baseline + arm * factor(week)", load("trial"), residual="us(week | patient)"
    )
    yield "means", trial.plot("means")
    cox = ranef.fit("Surv(week, arrest) ~ fin + age + wexp + mar + prio", rossi, "cox")
    yield "coefficients", cox.plot("coefficients", scale="ratio")
    yield "survival", ranef.fit("Surv(week, arrest) ~ fin", rossi, "weibull").plot("survival")
    yield "kaplan_meier", ranef.kaplan_meier("Surv(time, status) ~ sex", load("kidney")).plot()


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("pictures")
    folder.mkdir(exist_ok=True)
    for name, figure in pictures():
        figure.savefig(stream := io.BytesIO(), format="png", dpi=110)
        few_colours = Image.open(stream).convert("RGB").quantize(256, dither=Image.Dither.NONE)
        few_colours.save(folder / f"{name}.png", optimize=True)
