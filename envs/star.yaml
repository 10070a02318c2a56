# Aligning reads. This environment is untested: the tests use Debian's rna-star 2.7.10b through the `star` setting.
channels: [conda-forge, bioconda]
dependencies:
  - python=3.14
  - star=2.7.11b
  - pip
  - pip:
      - urllib3==2.8.1
