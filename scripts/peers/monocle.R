# Rscript monocle.R GENES_BY_CELLS.mtx PSEUDOTIME.txt SEED
suppressPackageStartupMessages(library(monocle))
arguments <- commandArgs(trailingOnly = TRUE)
set.seed(as.integer(arguments[3]))
message("monocle ", packageVersion("monocle"))

# project2MST tests `class(x) != "matrix"`. Since R 4.0 a matrix has two classes, and since 4.2 that test is an error.
# Shadow `class` in that function's environment with a version that returns only the first class.
project <- getFromNamespace("project2MST", "monocle")
environment(project) <- list2env(list(class = function(x) base::class(x)[1]), parent = asNamespace("monocle"))
assignInNamespace("project2MST", project, "monocle")

levels <- as(Matrix::readMM(arguments[1]), "CsparseMatrix")
dimnames(levels) <- list(paste0("g", seq_len(nrow(levels))), paste0("c", seq_len(ncol(levels))))
genes <- new("AnnotatedDataFrame", data.frame(gene_short_name = rownames(levels), row.names = rownames(levels)))
labels <- new("AnnotatedDataFrame", data.frame(cell = colnames(levels), row.names = colnames(levels)))
cells <- newCellDataSet(levels, phenoData = labels, featureData = genes, expressionFamily = negbinomial.size())
# The levels are normalised already.
sizeFactors(cells) <- rep(1, ncol(levels))
cells <- orderCells(reduceDimension(cells, reduction_method = "DDRTree"))
writeLines(format(pData(cells)$Pseudotime, digits = 10), arguments[2])
