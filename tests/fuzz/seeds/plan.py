"""Plans for the model in readers/plan.cc."""

import json

from fuzz.seeds.paddle import NEXT_FILE

SGD = "optimizer { sgd { lr: 0.1 momentum: 0.9 nesterov: true } }\n"
PLANS = {
    "shards": """mesh: "dp=2, tp=2"
        shard { match: "x" spec: "dp" }
        shard { match: "blocks.{0,2}.w*" spec: "(2, 2:tp), ?" }
        shard { match: "hidden" spec: "dp*tp{3, 3, 2, 0}, _" }
        input { name: "x" shape: [8, 4] }  # A comment.
        freeze: "blocks.[2].weight"
        seed: 7
    """,
    "training": """precision: "f16"
        tie { parameters: ["blocks.0.weight", "blocks.2.weight"] }
        init { match: "*.weight" normal { mean: 0 std: 0.02 } }
        init { match: "*.scale" constant: 1 }
        loss { cross_entropy { prediction: "logits" label: "y" } }
        optimizer { AdamW { lr: 1e-3 } clip_norm: 1 cosine { steps: 10 warmup: 2 }
                    loss_scale { initial: 8 interval: 3 } }
    """,
    "zero": SGD
    + """mesh: "dp=4, ranks [3, 2, 1, 0]" shard { match: "x" spec: "dp" }
        zero { axis: "dp" stage: 3 group_size: 2 partition: "even" bucket_mib: 1 keep_whole: 2
               prefetch: 1 }
        recompute: "blocks.*"
    """,
    "table": SGD
    + """mesh: "pp=2" loss { mse { prediction: "logits" label: "y" } }
        pipeline { axis: "pp" micro_batches: 2 segment: "0,2" schedule: "table"
                   table: ["F0 F1 B0 B1", "F0 B0 F1 B1"] }
    """,
    "chunks": SGD
    + """mesh: "pp=2" loss { mse { prediction: "logits" label: "y" } }
        pipeline { axis: "pp" micro_batches: 4 schedule: "vpp" virtual_stages: 2 loss: "mean"
                   segment: "layer:Linear|Tanh|Sca.*" }
    """,
    "json": json.dumps(
        {
            "mesh": "dp=2",
            "shard": [{"match": "blocks.1:output", "spec": "dp"}],
            "optimizer": {"adam": {"lr": 0.1}, "milestones": {"at": [2, 5]}},
            "pipeline": {"microBatches": 2},
        }
    ),
}
CLUSTER = """base: "a100" devices_per_node: 4 device { memory_gib: 40 }
    within_node { gb_per_s: 100 efficiency: 0.5 latency_us: 2 }"""


def seeds():
    found = {name: " ".join(filter(None, text.split(" "))).encode() for name, text in PLANS.items()}
    found["utf-16"] = 'mesh: "dp=1"\r\n'.encode("utf-16")
    found["cluster"] = b"seed: 1" + NEXT_FILE + CLUSTER.encode()
    return found
