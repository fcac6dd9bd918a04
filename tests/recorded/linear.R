# Writes linear.json, the R results that test_against_r.py compares with.
# Usage: Rscript linear.R (needs lme4, lmerTest, nlme and jsonlite)
suppressPackageStartupMessages({library(lmerTest); library(splines)})
sleep_new <- list(Days = c(0.5, 4, 12), Subject = c(308, 335, 999))
case <- function(data, formula, method = "REML", weights = NULL, new = NULL)
  list(data = data, formula = formula, method = method, weights = weights, new = new)
cases <- list(
  case("lme4/sleepstudy", "Reaction ~ Days + (Days | Subject)", new = sleep_new),
  case("lme4/sleepstudy", "Reaction ~ Days + (Days | Subject)", "ML"),
  case("lme4/sleepstudy", "Reaction ~ Days + (Days || Subject)"),
  case("lme4/sleepstudy", "log(Reaction) ~ sqrt(Days) + offset(Days/100) + (1 | Subject)", new = sleep_new),
  case("lme4/sleepstudy", "Reaction ~ poly(Days, 3) + (scale(Days) | Subject)"),
  case("lme4/sleepstudy", "Reaction ~ poly(Days, 3) + (1 | Subject)", new = sleep_new),
  case("lme4/sleepstudy", "Reaction ~ bs(Days, df = 5) + (1 | Subject)", new = sleep_new),
  case("lme4/sleepstudy", "Reaction ~ bs(Days, knots = c(2, 6), degree = 2) + (1 | Subject)", new = sleep_new),
  case("lme4/sleepstudy", "Reaction ~ ns(Days, 4) + (1 | Subject)", new = sleep_new),
  case("lme4/sleepstudy", "Reaction ~ Days * I(Days > 1) + (1 | Subject)", new = sleep_new),
  case("lme4/Dyestuff2", "Yield ~ 1 + (1 | Batch)"),
  case("lme4/Penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)"),
  case("lme4/Pastes", "strength ~ 1 + (1 | batch/cask)"),
  case("lme4/cake", "angle ~ recipe * factor(temp) + (1 | recipe:replicate)"),
  case("lme4/cake", "angle ~ recipe/temp + (1 | replicate/recipe)", weights = "temp"),
  case("nlme/Oats", "yield ~ Variety * nitro + (1 | Block/Variety)"),
  case("nlme/Oats", "yield ~ nitro + (nitro | Block)"),
  case("nlme/Machines", "score ~ 0 + Machine + (0 + Machine | Worker)"),
  case("nlme/Orthodont", "distance ~ age * Sex + (age | Subject)"),
  case("nlme/RatPupWeight", "weight ~ Treatment * sex + Lsize + (1 | Litter)"),
  case("lme4/InstEval", "y ~ service + (1 | s) + (1 | d) + (1 | dept)")
)

load_data <- function(name) {
  parts <- strsplit(name, "/")[[1]]
  frame <- as.data.frame(getExportedValue(parts[1], parts[2]))
  frame[] <- lapply(frame, function(x) if (is.factor(x)) factor(as.character(x)) else x)
  frame
}

record <- function(case) {
  data <- load_data(case$data)
  data$.w <- if (is.null(case$weights)) 1 else data[[case$weights]]
  control <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10))
  model <- suppressMessages(lmer(as.formula(case$formula), data, REML = case$method == "REML",
                                 weights = .w, control = control))
  table <- unname(coef(summary(model)))
  components <- as.data.frame(VarCorr(model))
  effects <- as.data.frame(ranef(model))
  tests <- anova(model, type = 3)
  result <- list(
    loglik = as.numeric(logLik(model)), aic = AIC(model), bic = BIC(model),
    singular = isSingular(model),
    estimate = I(table[, 1]), std_error = I(table[, 2]), df = I(table[, 3]),
    sd = I(sort(components$sdcor[is.na(components$var2)])),
    correlation = I(sort(components$sdcor[!is.na(components$var2)])),
    effect_range = range(effects$condval), effect_sd_range = range(effects$condsd),
    f = I(tests[["F value"]]), den_df = I(tests$DenDF)
  )
  if (!is.null(case$new))
    result$predicted <- unname(suppressWarnings(
      predict(model, as.data.frame(case$new), allow.new.levels = TRUE)))
  c(case, result)
}

lines <- sapply(cases, function(case)
  jsonlite::toJSON(record(case), auto_unbox = TRUE, digits = I(10), null = "null"))
versions <- sprintf("lme4 %s, lmerTest %s", packageVersion("lme4"), packageVersion("lmerTest"))
writeLines(c(sprintf('{"source": "%s", "cases": [', versions), paste(lines, collapse = ",\n"), "]}"),
           "linear.json")
