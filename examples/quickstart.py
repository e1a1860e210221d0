"""Builds a small model, writes it as TFLite, checks it, runs it on CpuAcc, and shows where each layer went."""

import numpy as np

import nnworkloads as nw


def stripe_classifier() -> bytes:
    """Tells vertical stripes (class 0) from horizontal ones (class 1), in a batch of any size."""
    sobel = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]], np.float32)
    builder = nw.GraphBuilder()
    pictures = builder.input("pictures", nw.TensorInfo(("batch", 32, 32, 1), "float32"))
    filters = builder.constant(np.stack([sobel, sobel.T])[..., None], name="filters")
    bias = builder.constant(np.zeros(2, np.float32), name="bias")
    edges = builder.add(nw.Convolution2dQueueDescriptor(fused_activation="relu"), pictures, filters, bias, name="edges")
    strength = builder.add(nw.MeanQueueDescriptor(axis=(1, 2)), edges, name="strength")
    scores = builder.add(nw.SoftmaxQueueDescriptor(), strength, name="scores")
    classes = builder.add(nw.ArgMinMaxQueueDescriptor(function="max"), scores, name="classes")
    return nw.to_tflite(builder.build(classes))


def main() -> None:
    graph = nw.load(stripe_classifier())
    print(f"The model is {nw.check(graph).verdict}, for every batch size.\n")

    vertical = np.tile(np.array([0, 0, 1, 1], np.float32), (32, 8))
    session = nw.compile(graph, backends=["CpuAcc", "CpuRef"])
    outputs = session.run({"pictures": np.stack([vertical, vertical.T])[..., None]})
    for placed in session.placement:
        print(f"{placed.layer:10}{placed.operator:15}{placed.backend}")
        for backend, reason in placed.declined.items():
            print(f"{'':25}  not {backend}: {reason}")

    print("\nThe stripes are", " and ".join(("vertical", "horizontal")[index] for index in outputs["classes"]))


if __name__ == "__main__":
    main()
