import json

import pytest

import ngraph_ir as ng


def test_a_profile_counts_the_launches_and_the_work_of_each_kernel(tmp_path):
    x, w = ng.placeholder({"N": None, "F": 20}), ng.variable({"F": 20, "G": 30})
    calls, steps = ng.variable(()), ng.make_axis(5)
    product = ng.dot(x, w)
    last, _ = ng.scan(lambda h, _: (ng.sin(h), None), product, ng.arange(steps), steps)
    transformer = ng.transformers.make_transformer()
    f = transformer.computation([last, ng.assign(calls, calls + 1)], x)

    profile = f.profile([[0.0] * 20] * 10, calls=3)

    assert transformer.get(calls) == 4
    by_name = {kernel.description: kernel for kernel in profile.kernels}
    dot, sine = by_name["contract 10x30 over 20"], by_name["map 300"]
    assert (dot.launches, dot.float_operations, dot.bytes_moved) == (1, 12000, 4 * 1100)
    assert (sine.launches, sine.float_operations) == (5, 1500)
    assert dot.lines == (str(product._line),)
    assert min(dot.gflops, profile.peak_gflops, profile.peak_gigabytes_per_second) > 0
    assert f"{dot.description}  test_profile.py:" in str(profile)

    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events].count("map 300") == 5
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)


def test_refusals():
    f = ng.transformers.make_transformer_factory("numpy")().computation(ng.variable(()))
    with pytest.raises(ValueError, match="one cpu device"):
        f.profile()
    with pytest.raises(ValueError, match="at least 1"):
        f.profile(calls=0)
