class PipelineScheduleRuntime:
    def __init__(self, chunks, micro_batch_num, real_stage_num):
        self.chunks, self.micro_batch_num = chunks, micro_batch_num
        self.n_local_stages, self.real_stage_num = len(chunks), real_stage_num

    def run(self, batch):
        for _ in range(self.micro_batch_num):
            for chunk in self.chunks:
                if (loss := chunk(batch).sum()).requires_grad:
                    loss.backward()
