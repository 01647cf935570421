# One image for the scheduler, the workers and the job. From the root of the repository:
#   docker build -f cluster/kubernetes/Dockerfile -t REGISTRY/dasksr .
FROM python:3.14-slim
# The GDAL in rasterio's wheels links to this library, and the slim image lacks it.
RUN apt-get update && apt-get install -y --no-install-recommends libexpat1 && rm -r /var/lib/apt/lists
COPY pyproject.toml README.md LICENSE /source/
COPY dasksr /source/dasksr
# PyTorch brings its own CUDA, so with the gpu extra this same base serves GPUs.
ARG EXTRAS=s3
RUN pip install --no-cache-dir "/source[$EXTRAS]" && rm -r /source && useradd --create-home --uid 1000 dasksr
USER 1000
WORKDIR /home/dasksr
# Compile the kernels once, and not in each pod. A pod on another kind of CPU compiles its own.
RUN dasksr demo && rm dasksr-demo.png
