"""Has a kernel fail in step 11, after which every call to the GPU raises, and ends with that error."""

import torch
from training import Training

training = Training()
false = torch.zeros(()).to(training.batch.device)
for _ in range(11):
    training.step()
torch._assert_async(false)
torch.cuda.synchronize()
