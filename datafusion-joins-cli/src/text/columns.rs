//! The names and types of a CSV file's columns, and the rows that count.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::{TableProvider, TableProviderFactory};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::listing::{ListingTable, ListingTableConfig};
use datafusion::datasource::listing_table_factory::ListingTableFactory;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::functions::regex::expr_fn::regexp_like;
use datafusion::functions_aggregate::expr_fn::bool_or;
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{CreateExternalTable, Expr, LogicalPlanBuilder};
use datafusion::prelude::{DataFrame, cast, ident, lit, when};
use object_store::ObjectMeta;

use super::{Head, ReadOnly};

/// As many rows as a spreadsheet can have.
const SURVEYED_ROWS: usize = 1 << 20;

/// What a table's rows show, that DataFusion's inference does not look for.
#[derive(Clone, Debug, Default)]
struct Survey {
    has_empty_rows: bool,
    has_line_breaks: bool,
    /// For each column.
    has_leading_zeros: Vec<bool>,
}

/// The last survey of each location, with the files and options that it was made with.
#[derive(Debug, Default)]
pub(super) struct Surveys(Mutex<HashMap<Vec<String>, (Surveyed, Survey)>>);
type Surveyed = (Vec<ObjectMeta>, HashMap<String, String>);

impl Surveys {
    pub async fn open(
        &self,
        state: &SessionState,
        command: CreateExternalTable,
        head: Option<Head>,
    ) -> Result<Arc<dyn TableProvider>> {
        let inferred = ListingTableFactory::new().create(state, &command).await?;
        let mut csv = Csv::of(inferred.as_ref(), &command)?;
        let mut survey = Survey::default();
        if let Some(head) = head.filter(|_| command.schema.fields().is_empty()) {
            if state.config_options().sql_parser.enable_ident_normalization {
                csv.fold_names();
            }
            let surveyed = (head.files, command.options.clone());
            let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let last = known().get(&command.locations).cloned();
            survey = match last.filter(|it| it.0 == surveyed) {
                Some((_, survey)) => survey,
                // A query that reaches the bad line will report it.
                None => csv.survey(state).await.unwrap_or_default(),
            };
            known().insert(command.locations.clone(), (surveyed, survey.clone()));
        }
        csv.into_table(&survey)
    }
}

struct Csv<'a> {
    inferred: &'a ListingTable,
    format: &'a CsvFormat,
    command: &'a CreateExternalTable,
    /// Without those that folders' names give.
    fields: Vec<Field>,
}

impl<'a> Csv<'a> {
    fn of(table: &'a dyn TableProvider, command: &'a CreateExternalTable) -> Result<Self> {
        let unexpected = || internal_datafusion_err!("a CSV table is not a listing of CSV files");
        let inferred: &ListingTable = table.downcast_ref().ok_or_else(unexpected)?;
        let (options, schema) = (inferred.options(), table.schema());
        let in_files = schema.fields().len() - options.table_partition_cols.len();
        let fields = schema.fields()[..in_files].iter();
        Ok(Self {
            format: options.format.downcast_ref().ok_or_else(unexpected)?,
            fields: fields.map(|field| field.as_ref().clone()).collect(),
            inferred,
            command,
        })
    }

    /// As SQL folds a name, unless that makes two alike or the statement relies on them.
    fn fold_names(&mut self) {
        let folded = |field: &Field| field.name().trim().to_ascii_lowercase();
        let all = self.inferred.schema();
        let distinct: HashSet<_> = all.fields().iter().map(|it| folded(it)).collect();
        if distinct.len() == all.fields().len() && self.command.order_exprs.is_empty() {
            (self.fields.iter_mut()).for_each(|field| field.set_name(folded(field)));
        }
    }

    fn listing(&self, fields: Vec<Field>, has_line_breaks: bool) -> Result<ListingTable> {
        let mut options = self.inferred.options().clone();
        let mut format = self.format.options().clone();
        if has_line_breaks
            && !self
                .command
                .options
                .contains_key("format.newlines_in_values")
        {
            format.newlines_in_values = Some(true);
        }
        options.format = Arc::new(CsvFormat::default().with_options(format));
        let config = ListingTableConfig::new_with_multi_paths(self.inferred.table_paths().clone())
            .with_listing_options(options)
            .with_schema(Arc::new(Schema::new(fields)));
        Ok(ListingTable::try_new(config)?
            .with_definition(self.command.definition.clone())
            .with_constraints(self.command.constraints.clone())
            .with_column_defaults(self.command.column_defaults.clone()))
    }

    fn scan(&self, fields: Vec<Field>, has_line_breaks: bool) -> Result<LogicalPlanBuilder> {
        let table = provider_as_source(Arc::new(self.listing(fields, has_line_breaks)?));
        LogicalPlanBuilder::scan(self.command.name.clone(), table, None)
    }

    fn as_text(&self) -> Vec<Field> {
        let text = |field: &Field| Field::new(field.name(), DataType::Utf8, true);
        self.fields.iter().map(text).collect()
    }

    /// A line of nothing but separators. In a file of one column, that is a NULL.
    fn is_empty_row(&self) -> Expr {
        let empty = self.fields.iter().map(|it| ident(it.name()).is_null());
        (conjunction(empty).filter(|_| self.fields.len() > 1)).unwrap_or(lit(false))
    }

    async fn survey(&self, state: &SessionState) -> Result<Survey> {
        let texts = self.fields.iter().filter(|it| it.data_type().is_string());
        let line_breaks = disjunction(texts.map(|it| ident(it.name()).like(lit("%\n%"))));
        // In the order of bytes, the texts between these start with a zero and a digit.
        let leading_zeros = self.fields.iter().map(|field| {
            let text = || ident(field.name());
            let has_zero = text().gt_eq(lit("00")).and(text().lt(lit("0:")));
            has_zero.and(lit(field.data_type().is_numeric()))
        });
        let tests = [self.is_empty_row(), line_breaks.unwrap_or(lit(false))].into_iter();
        let tests = tests.chain(leading_zeros).enumerate();
        let tests = tests.map(|(position, test)| bool_or(test).alias(position.to_string()));
        let rows = SURVEYED_ROWS.max(self.format.options().schema_infer_max_rec.unwrap_or(0));
        let rows = self.scan(self.as_text(), true)?.limit(0, Some(rows))?;
        let query = rows.aggregate(Vec::<Expr>::new(), tests)?.build()?;
        let answers = DataFrame::new(state.clone(), query).collect().await?;
        let answers = answers.iter().flat_map(|batch| batch.columns());
        let mut answers = answers.map(|it| it.is_valid(0) && it.as_boolean().value(0));
        Ok(Survey {
            has_empty_rows: answers.next() == Some(true),
            has_line_breaks: answers.next() == Some(true),
            has_leading_zeros: answers.collect(),
        })
    }

    /// A plain listing if that will do, since only a listing takes inserts.
    fn into_table(mut self, survey: &Survey) -> Result<Arc<dyn TableProvider>> {
        for (field, _) in (self.fields.iter_mut().zip(&survey.has_leading_zeros)).filter(|it| *it.1)
        {
            field.set_data_type(DataType::Utf8);
        }
        // DataFusion infers types with this option, and then reads without it.
        let null_regex = self.format.options().null_regex.as_ref();
        if null_regex.is_none() && !survey.has_empty_rows {
            return Ok(Arc::new(
                self.listing(self.fields.clone(), survey.has_line_breaks)?,
            ));
        }
        let fields = null_regex.map_or_else(|| self.fields.clone(), |_| self.as_text());
        let mut rows = self.scan(fields, survey.has_line_breaks)?;
        if survey.has_empty_rows {
            rows = rows.filter(!self.is_empty_row())?;
        }
        if let Some(regex) = null_regex {
            let mut columns: Vec<Expr> =
                (rows.schema().columns().into_iter().map(Into::into)).collect();
            for (column, field) in columns.iter_mut().zip(&self.fields) {
                let is_null = regexp_like(column.clone(), lit(regex), None);
                let text = when(is_null, lit(ScalarValue::Utf8(None))).otherwise(column.clone())?;
                *column = cast(text, field.data_type().clone()).alias(field.name());
            }
            rows = rows.project(columns)?;
        }
        let definition = self.command.definition.clone();
        let view = ViewTable::new(rows.build()?, definition);
        Ok(Arc::new(ReadOnly(Arc::new(view))))
    }
}
