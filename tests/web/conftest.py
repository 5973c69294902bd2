from support import webgpu

webgpu.use_the_wheel()
