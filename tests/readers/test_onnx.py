"""Exported models, checked by ONNX and run by ONNX Runtime against Weft's own outputs."""

import json
import re

import numpy as np
import onnx
import onnxruntime
from support import ROOT, Case

# A net is its layers, with semicolons between them. Each has the name l<position>.
IMAGES = """conv { channels: 4 kernel: [3, 2] stride: [2, 1] pad: [1, 0] }; batch_norm { epsilon: 0.01 }; relu {};
    conv { channels: 4 kernel: 3 pad: 2 dilation: 2 groups: 2 use_bias: false }; input: ["l2", "l3"] add {};
    lrn { size: 3 alpha: 0.5 }; lrn { size: 4 alpha: 0.9 beta: 0.4 k: 2 }; max_pool { kernel: 3 stride: 1 pad: 1 };
    input: ["l4", "l7"] concat {}; slice { begin: 1 end: -2 }; avg_pool { kernel: [2, 3] pad: 1 };
    slice { dimension: -1 begin: -2 }; dense { units: 3 }; max_pool { global: true };
    input: "l12" avg_pool { global: true }; input: ["l13", "l14", "l13"] multiply {}; flatten {}; dense { units: 3 }"""
ROWS = """dense { units: 6 }; batch_norm {}; gelu {}; weight { share: "w" } dense { units: 4 }; gelu { tanh: true };
    weight { share: "w" share_mode: PERMISSIVE } dense { units: 6 use_bias: false }; leaky_relu { slope: 0.2 };
    dropout {}; layer_norm { use_bias: false }; silu {}; tanh { output_scale: 1.7 input_scale: 0.6 }; rms_norm {};
    reshape { shape: [2, -1] }; batch_norm {}; softmax {}; identity {}; sigmoid {}; slice {}; flatten {};
    dense { units: 3 }; log_softmax {}"""
TOKENS = """embedding { units: 8 }; position_embedding { length: 9 }; attention { heads: 2 }; layer_norm {};
    attention { heads: 4 key_value_heads: 2 causal: true rotary: true rotary_base: 50 use_bias: false };
    attention { heads: 2 causal: true rotary: true }; input: "data" one_hot {}; input: ["l5", "l6"] concat {};
    mean_step {}; input: "l7" last_step {}; input: ["l8", "l9"] add {}; dense { units: 3 }"""
SEQUENCES = """lstm { units: 3 layers: 2 bidirectional: true peepholes: true }; lstm { units: 4 use_bias: false };
    gru { units: 2 layers: 2 bidirectional: true }; gru { units: 3 use_bias: false }; last_step {}"""


class Export(Case):
    def train(self, net, inputs, loss="softmax_loss", data="", labels=None):
        """Far enough for no bias or statistic to be what it started as."""
        np.save(self.folder / "x.npy", inputs)
        np.save(self.folder / "y.npy", self.random.integers(3, size=len(inputs)) if labels is None else labels)
        layers = "".join(f'layer {{ name: "l{i}" {layer} }}' for i, layer in enumerate(net.split(";")))
        (self.folder / "job.pbtxt").write_text(f"""batch_size: 8 steps: 6 updater {{ learning_rate: 0.05 adam {{}} }}
            data {{ train {{ npy {{ inputs: "x.npy" labels: "y.npy" }} }} {data} }}
            net {{ {layers} layer {{ {loss} {{}} }} }}""")
        self.weft("train", "job.pbtxt", "--out", "run", "--threads", 1)

    def load(self, *options):
        self.weft("export", "run", *options)
        path = str(self.folder / "run/model.onnx")
        onnx.checker.check_model(path, full_check=True)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(path, settings)

    def expect_as_predicted(self, actual, *options, source="x.npy"):
        self.weft("predict", "run", source, "--out", "expected.npy", *options)
        expected = np.load(self.folder / "expected.npy")
        self.assertEqual(actual.shape, expected.shape, options)
        self.assertLess(np.abs(actual - expected).max(), 1e-5 * np.abs(expected).max(), options)

    def expect_every_layer(self, net, inputs, **settings):
        self.train(net, inputs, **settings)
        names = [f"l{i}" for i in range(net.count(";") + 1)]
        outputs = self.load(*(f"--layer={name}" for name in names)).run(names, {"data": inputs})
        for name, output in zip(names, outputs, strict=True):
            self.expect_as_predicted(output, "--layer", name)
        session = self.load()
        self.assertEqual([output.name for output in session.get_outputs()], [names[-1], "prediction"])
        self.expect_as_predicted(session.run(None, {"data": inputs})[1])
        np.testing.assert_allclose(session.run(None, {"data": inputs[:1]})[0], outputs[-1][:1], atol=1e-5)

    def numbers(self, *shape):
        return self.random.normal(size=(21, *shape)).astype(np.float32)

    def padded(self, inputs, padding):
        """Anywhere in a sequence, and all through one."""
        inputs[self.random.random(inputs.shape[:2]) < 0.4] = inputs[3] = padding
        return inputs

    def test_these_nets_have_every_type_of_layer(self):
        schema = (ROOT / "proto/layers.proto").read_text()
        types = set(
            re.findall(r"^    \w+ (\w+) = \d+;", re.search(r"oneof type {.*?\n  }", schema, re.DOTALL)[0], re.MULTILINE)
        )
        used = set(re.findall(r"(\w+) {", IMAGES + ROWS + TOKENS + SEQUENCES))
        self.assertEqual(types - used, {"sequential", "softmax_loss", "nll_loss", "binary_loss", "mse_loss"})

    def test_images(self):
        self.expect_every_layer(IMAGES, self.numbers(2, 9, 7), data="scale: 0.5")

    def test_rows(self):
        self.expect_every_layer(ROWS, self.numbers(5), loss="nll_loss")

    def test_tokens(self):
        self.expect_every_layer(TOKENS, self.random.integers(11, size=(21, 7)), data="scale: 3")

    def test_padded_tokens(self):
        self.expect_every_layer(TOKENS, self.padded(self.random.integers(11, size=(21, 7)), -1), data="padding: -1")

    def test_sequences(self):
        self.expect_every_layer(SEQUENCES, self.numbers(6, 2), loss="mse_loss", labels=self.numbers(3))

    def test_padded_sequences(self):
        inputs = self.padded(self.numbers(6, 2), 7)
        labels = self.numbers(3) > 0
        self.expect_every_layer(SEQUENCES, inputs, loss="binary_loss", labels=labels, data="padding: 7 scale: 2")

    def test_weights_can_lie_apart(self):
        inputs = self.numbers(500)
        self.train(
            "sequential { layer { dense { units: 700 } } layer { tanh {} } repeat: 2 }; dense { units: 3 }", inputs
        )
        self.expect_as_predicted(self.load("--external-data").run(["prediction"], {"data": inputs})[0])
        self.assertLess((self.folder / "run/model.onnx").stat().st_size, 20_000)

    def test_a_mistake_is_refused_and_overwrites_nothing(self):
        self.weft("train", "job.pbtxt", "--out", "run")
        for options, cause in (
            (["--layer", "fc3"], "no layer"),
            (["--out", "run/model.safetensors"], "is no .onnx file"),
            (["--out", "run"], "is a folder"),
            (["--out", "absent/model.onnx"], "cannot write in"),
        ):
            self.assertIn(cause, self.weft("export", "run", *options, status=2))
        self.assertEqual(list(self.folder.glob("**/*.onnx*")), [])

    def test_a_table_can_be_encoded_from_the_metadata_alone(self):
        rows = [
            {
                "size": f"{self.random.normal(50, 9):.2f}",
                "town": "xyz"[i % 3],
                "price": 900 + 7 * i,
                "kind": "äb"[i % 2],
            }
            for i in range(30)
        ]
        lines = [",".join(map(str, line)) for line in [rows[0], *(row.values() for row in rows)]]
        (self.folder / "table.csv").write_text("\n".join(lines))
        for label, units, loss in (("price", 1, "mse_loss"), ("kind", 2, "softmax_loss")):
            (self.folder / "job.pbtxt").write_text(f"""batch_size: 8 steps: 6 updater {{ sgd {{}} }}
                data {{ train {{ csv {{ path: "table.csv" label: "{label}"
                    input {{ name: "sizes" columns: "size" numeric {{}} }}
                    input {{ name: "towns" columns: "town" categorical {{}} }} }} }} }}
                net {{ layer {{ input: "towns" embedding {{ units: 2 }} }} layer {{ name: "flat" flatten {{}} }}
                    layer {{ input: ["flat", "sizes"] concat {{}} }} layer {{ dense {{ units: {units} }} }}
                    layer {{ {loss} {{}} }} }}""")
            self.weft("train", "job.pbtxt", "--out", label)
            (self.folder / "run").unlink(missing_ok=True)
            (self.folder / "run").symlink_to(label)
            session = self.load()
            metadata = session.get_modelmeta().custom_metadata_map
            self.assertEqual(metadata["preprocessing"], (self.folder / "run/preprocess.json").read_text())
            size, town = (field["columns"][0] for field in json.loads(metadata["preprocessing"])["fields"][:2])
            inputs = {
                "sizes": np.float32([[(float(row["size"]) - size["mean"]) / size["deviation"]] for row in rows]),
                "towns": np.int64([[1 + town["categories"].index(row["town"])] for row in rows]),
            }
            self.expect_as_predicted(session.run(["prediction"], inputs)[0], source="table.csv")
        self.assertEqual(json.loads(metadata["class_names"]), ["b", "ä"])
