"""GraphDefs as text."""

import numpy as np


def node(name, op, *inputs, within="node", **attributes):
    fields = [f'input: "{each}"' for each in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items()]
    return f'{within} {{ name: "{name}" op: "{op}" {" ".join(fields)} }}\n'


def dims(*lengths):
    return " ".join(f"dim {{ size: {length} }}" for length in lengths)


def placeholder(name, *lengths, kind="DT_FLOAT"):
    return node(name, "Placeholder", dtype=f"type: {kind}", shape=f"shape {{ {dims(*lengths)} }}")


def tensor(name, shape, data, kind="DT_FLOAT"):
    value = f"tensor {{ dtype: {kind} tensor_shape {{ {dims(*shape)} }} {data} }}"
    return node(name, "Const", value=value)


def constant(name, value):
    return tensor(name, np.shape(value), f"float_val: {np.float32(value).ravel().tolist()}")


def integers(name, value):
    return tensor(name, np.shape(value), f"int_val: {np.ravel(value).tolist()}", "DT_INT32")


def graph(*nodes):
    return ("".join(nodes) + "versions { producer: 1000 }").encode()
