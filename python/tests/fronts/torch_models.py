import torch
from torch import nn

torch.set_grad_enabled(False)


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(8, 96), nn.LayerNorm(96), nn.Linear(96, 3)

    def forward(self, x):
        return self.last(self.norm(self.first(x)).relu()).tanh()


def convnet():
    layers = (
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.Conv2d(8, 4, 3),
        nn.MaxPool2d(2),
    )
    layers[1].running_mean.normal_()
    return nn.Sequential(*layers).eval()


def agree(got, expected, tolerance=1e-4):
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance)
