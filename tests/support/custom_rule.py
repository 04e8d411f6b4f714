"""A user-defined rule without type hints, whose comment needs escaping in every output format."""

from optim_ref import algorithm
from optim_ref.language import sqrt, steps, zeros


@algorithm("My Adam", cite="kingma2015adam")
def custom_adam(theta, grad, *, lr=1e-3, beta1=0.9, beta2=0.999, eps=1e-8):
    m = zeros(theta)
    v = zeros(theta)
    for t in steps():
        g = grad(theta)
        m = beta1 * m + (1 - beta1) * g  # 100% of <b>m</b> & $x_1$ \end
        v = beta2 * v + (1 - beta2) * g**2
        theta = theta - lr * (m / (1 - beta1**t)) / (sqrt(v / (1 - beta2**t)) + eps)
        yield theta
