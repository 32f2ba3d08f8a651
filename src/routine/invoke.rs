//! One call of a function or procedure: its arguments, its rights and settings, and its body.

use super::definition::Routine;
use super::evaluate::run_sql;
use super::frame::{CallFrame, Variable};
use super::interpret::{Flow, Interpreter};
use super::nested::fetch_all;
use super::raise::in_context;
use super::resolve::ResolvedCall;
use super::returned::Returned;
use super::settings::CallSettings;
use super::value::{DataType, Datum, Parameters, brings_collation, unsupported};
use crate::error::{Result, SqlError, SqlState};
use crate::sql::Tokens;
use crate::sql::plpgsql::{NameConflict, parse_program, sql_statements, with_limit};
use crate::statement::StatementCtx;

/// `parameters` are those of the statement that `tokens` make up. The rows are added to `returned`.
pub async fn invoke(
    ctx: &mut StatementCtx<'_>,
    call: &ResolvedCall,
    tokens: Tokens<'_>,
    parameters: &Parameters,
    mut returned: Returned,
) -> Result<Returned> {
    let routine = &call.routine;
    if !routine.may_execute {
        let noun = if routine.is_procedure() { "procedure" } else { "function" };
        return Err(SqlError::new(
            SqlState::INSUFFICIENT_PRIVILEGE,
            format!("permission denied for {noun} {}", routine.name),
        ));
    }
    let mut inputs = Vec::new();
    if let Some(sql) = call.inputs_sql(tokens) {
        let result = fetch_all(ctx, &sql, parameters).await?;
        let [row] = &result.rows[..] else { return Err(unsupported("an argument is a set")) };
        inputs.extend(result.record(Some(row)).into_iter().map(|(_, datum)| datum.text));
    }
    if routine.is_strict && inputs.contains(&None) {
        return Ok(returned);
    }
    let mut frame = declare_parameters(ctx, routine, inputs, &mut returned).await?;
    let arguments = call.arguments.iter().flatten().map(|argument| tokens.source(argument.value));
    let types = routine.parameters.iter().map(|parameter| parameter.kind.as_str());
    frame.may_collate = arguments.chain(types).chain([routine.source.as_str()]).any(|text| brings_collation(ctx, text));
    let mut nested = ctx.nested_call()?;
    nested
        .call
        .enter(routine.is_volatile, routine.is_procedure() && routine.settings.is_empty() && routine.definer.is_none());
    nested.call.is_definer |= routine.definer.is_some();
    let outer = CallSettings::apply(&mut nested, routine).await?;
    let outcome = match routine.language.as_str() {
        "sql" => {
            nested.call.may_commit = false;
            run_sql_body(&mut nested, routine, &frame, returned).await
        }
        _ => run_plpgsql(&mut nested, &routine.source, Some(routine), frame, returned).await,
    };
    outer.restore(nested.txn);
    outcome
}

async fn declare_parameters(
    ctx: &mut StatementCtx<'_>,
    routine: &Routine,
    inputs: Vec<Option<String>>,
    returned: &mut Returned,
) -> Result<CallFrame> {
    let (mut frame, mut inputs) =
        (CallFrame::new(Some(routine.name.clone()), NameConflict::UseColumn), inputs.into_iter());
    // In a SQL function, only input parameters have a name and a number.
    let visible = routine.parameters.iter().filter(|parameter| routine.language != "sql" || parameter.is_input());
    for (parameter, number) in visible.zip(1..) {
        let kind = DataType::named(ctx, &parameter.kind).await?;
        let text = parameter.is_input().then(|| inputs.next()).flatten().flatten();
        let variable = Variable { kind: Some(kind.clone()), ..Variable::holding(Datum::of(kind.oid, text)) };
        let id = frame.declare(&format!("${number}"), variable);
        frame.alias(&parameter.name, id);
        returned.outputs.extend(parameter.is_output().then_some(id));
    }
    // A polymorphic function in PL/pgSQL may keep its result here.
    if let [(_, kind)] = &returned.columns[..] {
        frame.declare("$0", Variable::declared(Some(kind.clone())));
    }
    Ok(frame)
}

async fn run_sql_body(
    ctx: &mut StatementCtx<'_>,
    routine: &Routine,
    frame: &CallFrame,
    mut returned: Returned,
) -> Result<Returned> {
    let statements = sql_statements(&routine.source);
    for (number, sql) in (1..).zip(&statements) {
        let gives_result = number == statements.len() && !returned.is_void();
        let sql = if gives_result && !routine.returns_set { with_limit(sql, 1) } else { sql.clone() };
        let context = || format!("SQL function \"{}\" statement {number}", routine.name);
        let result = run_sql(ctx, frame, &sql).await.map_err(|error| in_context(error, context()))?;
        let wanted = if routine.returns_set { usize::MAX } else { 1 };
        for row in result.rows.iter().take(if gives_result { wanted } else { 0 }) {
            returned.push_converted(ctx, result.record(Some(row))).await?;
        }
    }
    Ok(returned)
}

/// Runs the body of `routine`, or without one, of a `DO` block.
pub async fn run_plpgsql(
    ctx: &mut StatementCtx<'_>,
    source: &str,
    routine: Option<&Routine>,
    mut frame: CallFrame,
    returned: Returned,
) -> Result<Returned> {
    let program =
        parse_program(source).map_err(|place| unsupported(format!("pgweave cannot run the PL/pgSQL at {place}")))?;
    frame.conflict = program.conflict;
    frame.may_collate |= routine.is_none() && brings_collation(ctx, source);
    let name = routine.map_or("inline_code_block", |routine| &routine.signature);
    let mut interpreter = Interpreter::new(name, frame, returned);
    let flow = interpreter.run_block(ctx, &program.block).await.map_err(|error| interpreter.locate(error))?;
    let Interpreter { mut frame, mut returned, .. } = interpreter;
    match flow {
        _ if routine.is_none_or(|routine| routine.returns_set) => {}
        _ if !returned.outputs.is_empty() => returned.push_outputs(ctx, &mut frame)?,
        Flow::Return if !returned.is_void() => {}
        _ if returned.is_void() => {
            returned.rows = vec![Vec::from_iter(returned.columns.iter().map(|_| Some(String::new())))]
        }
        _ => {
            let message = "control reached end of function without RETURN";
            return Err(SqlError::new(SqlState::S_R_E_FUNCTION_EXECUTED_NO_RETURN_STATEMENT, message));
        }
    }
    Ok(returned)
}
