"""Sample inputs: a Keras config, and the trajectories recorded from the real frameworks."""

import json
from functools import cache

from tests.support.tools import ROOT

# The config of keras.optimizers.Adam(beta_1=0.8)
KERAS_CONFIG_JSON = """{"name": "adam_1", "learning_rate": 0.001, "weight_decay": null,
"clipnorm": null, "global_clipnorm": null, "clipvalue": null, "use_ema": false,
"ema_momentum": 0.99, "ema_overwrite_frequency": null, "loss_scale_factor": null,
"gradient_accumulation_steps": null, "beta_1": 0.8, "beta_2": 0.999, "epsilon": 1E-7,
"amsgrad": false}"""


@cache
def load_recorded_cases():
    paths = [ROOT / "tests" / "data" / name for name in ("frameworks.json", "caffe2.json")]
    return [case for path in paths for case in json.loads(path.read_text(encoding="utf-8"))]
