"""Models for the tests of the HTML report, and ways to get at a page."""

import json
from html.parser import HTMLParser

import numpy as np

from auto_support import TRAIN, mlp

HOSTILE = "</script><img src=x>"
# Megatron's pair of layers. The first weight has the hostile name, and 10 rows for 3 ranks.
PAIR = f"""func.func @main() {{
  %x = nn.input "x" : tensor<8x6xf32>
  %up = nn.parameter "{HOSTILE}" init(dense<0.1> : tensor<10x6xf32>) : tensor<10x6xf32>
  %down = nn.parameter "down" init(dense<0.1> : tensor<6x10xf32>) : tensor<6x10xf32>
  %z = nn.dot "bi,hi->bh" %x, %up : tensor<8x6xf32>, tensor<10x6xf32> -> tensor<8x10xf32>
  %h = nn.tanh %z : tensor<8x10xf32>
  %y = nn.dot "bh,oh->bo" %h, %down : tensor<8x10xf32>, tensor<6x10xf32> -> tensor<8x6xf32> loc("<!--<script>"("<b>net.py":7:0))
  nn.output "y" %y : tensor<8x6xf32>
  return
}}
"""  # noqa: E501
PAIR_PLAN = """mesh: "dp=2, tp=3"
shard { match: "x" spec: "dp" }
shard { match: "*img*" spec: "tp, _" }
shard { match: "down" spec: "_, tp" }
"""
STAGES, MICRO_BATCHES, ROWS, WIDTH = 4, 8, 16, 64


def pair(workspace):
    return workspace.write("pair", ".mlir", PAIR)


def chain(workspace, schedule="1f1b", stages=STAGES):
    """A layer on each stage. Returns the model, its plan and a batch."""
    model = mlp(workspace, MICRO_BATCHES * ROWS, [WIDTH] * (stages + 1))
    plan = f"""mesh: "pp={stages}"
        pipeline {{ axis: "pp" micro_batches: {MICRO_BATCHES} schedule: "{schedule}" }}
        """
    return model, plan + TRAIN, {"x": np.ones((MICRO_BATCHES * ROWS, WIDTH), np.float32)}


def write_page(workspace, model, plan, *flags):
    page = workspace.new_path("report", ".html")
    workspace.compile(model, plan, "--report", page, *flags)
    return page


def write_trace(workspace, model, plan, data, *flags, steps=3):
    trace = workspace.new_path("trace", ".json")
    workspace.run(workspace.compile(model, plan), data, "--trace", trace, *flags, steps=steps)
    return trace


def last_step_of(trace, steps):
    """Each rank's task calls, in a trace that has nothing but `steps` steps."""
    calls = {}
    for event in json.loads(trace.read_text())["traceEvents"]:
        if event.get("cat") == "task":
            calls.setdefault(event["tid"], []).append(event)
    return {rank: own[-len(own) // steps :] for rank, own in calls.items()}


class Markup(HTMLParser):
    """A page's elements, as (tag, attributes), and its data."""

    def __init__(self, page):
        super().__init__()
        self.elements, self.data = [], None
        self.feed(page.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        if self.data is None and self.elements and self.elements[-1][1].get("id") == "data":
            self.data = json.loads(text)
